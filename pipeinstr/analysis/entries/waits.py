"""Names a wait by what ends it: the next job's arrival, another's turn at a lock, or work on a pool's thread."""

from __future__ import annotations

import re

from pipeinstr.analysis.entries.pieces import StackTime, last_name, last_of_yours, your_depths
from pipeinstr.analysis.entries.step_names import IN_LOADER
from pipeinstr.model.stacks import IMPORT, Place, Stack

MOSTLY_WAITING = 0.5

_RECEIVES = re.compile(
    r"recv\w*|receive\w*|accept|listen|poll|consume\w*|b[lr]pop\w*|blmove|bzpop\w+|xread\w*|basic_get|reserve|dequeue\w*"
    r"|(get|next|read|wait_for|iter)_(message|msg|job|event|request)s?|iter_(text|bytes|json)|input"
    r"|start_consuming|loop_forever|run_forever|spin(_once)?"
)
_READS_INPUT = re.compile(r"sys\.stdin\b|^(async )?for .* in \w*(consumer|socket|subscription|ws)\w*$")
_RESTS = re.compile(
    r"(^|[._ ])(sleep|wait|recv|receive|accept|listen|poll|select|serve|input|grab|capture|consume|next)\w*$"
    r"|(^|\.)(read|readline|get|put|join|result|acquire)$|^(for|while|with) "
)
_LOCK = re.compile(
    r"(?:async )?with ([\w.]*(?:lock|mutex|sem|semaphore)\w*)$|(?:await )?([\w.]+)\.acquire$", re.IGNORECASE
)
_IN_QUEUE = re.compile(r"[/\\](queues?|multiprocessing[/\\]connection)\.py$")
_IN_POOL = re.compile(r"[/\\](pool|futures[/\\]\w+)\.py$")
_IN_THREAD_POOL = re.compile(r"[/\\](futures[/\\](_base|thread)|asyncio[/\\]threads)\.py$")
_AWAITS_JOB = re.compile(r"await (\S*\.)?(run_in_executor|gather|wait|wait_for|wrap_future)$|.*await \w+$")


def is_waiting(piece: StackTime) -> bool:
    return (piece.waiting or 0) >= MOSTLY_WAITING


def lock_waited_for(piece: StackTime) -> str | None:
    """Its name in the source, if the piece is a wait for a lock or a semaphore."""
    place = last_of_yours(piece.stack)
    if place is None or not is_waiting(piece):
        return None
    if found := _LOCK.match(place.text):
        return found[1] or found[2]
    below = _below_yours(piece.stack)
    if below and below[0].function.endswith("Semaphore.acquire"):
        return place.text.removeprefix("with ")
    return None


def waits_for_a_job(piece: StackTime) -> bool:
    """For a job on a pool's thread to end."""
    place = last_of_yours(piece.stack)
    if place is None or not is_waiting(piece):
        return False
    return is_in_thread_pool(_below_yours(piece.stack)) or bool(_AWAITS_JOB.match(place.text))


def is_in_thread_pool(stack: Stack) -> bool:
    return any(_IN_THREAD_POOL.search(place.file) for place in stack)


def waits_for_a_producer(piece: StackTime) -> bool:
    """For a thread or a process of the program's own, through a queue or a pipe."""
    place, below = last_of_yours(piece.stack), _below_yours(piece.stack)
    if place is None or any(IN_LOADER.search(inner.file) or _IN_POOL.search(inner.file) for inner in below):
        return False
    if below:
        return bool(_IN_QUEUE.search(below[0].file)) and not below[0].function.endswith("put")
    return bool(re.search(r"(^|[._ ])(q|queue|jobs|inbox)\w*\.get$", place.text, re.IGNORECASE))  # a SimpleQueue


def waits_for_a_message(piece: StackTime, model_call: Stack) -> bool:
    """From a socket, a broker or a terminal, or by sleeping while there is none."""
    place = last_of_yours(piece.stack)
    if place is None:
        return False
    called = [place.text, *(inner.function for inner in _below_yours(piece.stack)[:3] if not place.is_call)]
    if any(_RECEIVES.fullmatch(last_name(name).removeprefix("await ")) for name in called):
        return True
    return bool(_READS_INPUT.search(place.text)) or _sleeps_between_looks(place, model_call)


def is_at_rest(piece: StackTime) -> bool:
    """Whether its thread has nothing to do. One that waits inside a step of the user's, as for a disk, is at work."""
    if piece.stack and piece.stack[-1].function == IMPORT:
        return True
    if not is_waiting(piece):
        return False
    yours = [place for place in piece.stack if place.is_yours]
    steps = [place for place in yours if place.loops] or yours[-1:]
    return not steps or is_name_of_rest(steps[0].text)


def is_name_of_rest(name: str) -> bool:
    """What a thread calls when it has nothing to do until a request, a frame or its next turn comes."""
    return bool(_RESTS.search(name))


def _sleeps_between_looks(place: Place, model_call: Stack) -> bool:
    """As in `if not jobs: time.sleep(1); continue`."""
    if last_name(place.text) != "sleep" or not place.loops:
        return False
    beside = next((other for other in model_call if other.code == place.code), None)
    return beside is not None and not set(place.branches) <= set(beside.branches)


def _below_yours(stack: Stack) -> Stack:
    return stack[max(your_depths(stack), default=len(stack)) + 1 :]
