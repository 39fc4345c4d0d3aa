"""Names a wait by what ends it: the next job's arrival, another's turn at a lock, or work on a pool's thread."""

from __future__ import annotations

import re
from collections.abc import Iterable

from pipeinstr.analysis.entries.pieces import StackTime, last_name, last_of_yours, your_depths, your_places
from pipeinstr.analysis.entries.step_names import IN_LOADER
from pipeinstr.model.stacks import IMPORT, Listing, Place, Stack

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
_PAUSES = re.compile(r"(^|[._ ])(sleep|select|serve\w*|grab)$|(cap|cam|camera|capture|video|stream)\w*\.read$")
_SENDS = re.compile(r"\.(send|write|request)\w*\(")
_LOCK = re.compile(r"(?:async )?with ([\w.\[\]']+)$|(?:await )?([\w.]+)\.acquire$")
_LOCK_AMONG_OTHERS = re.compile(r"(?:async )?with (?:.*, )?([\w.]*(?:lock|sem|mutex)\w*)(?:, .*)?$", re.IGNORECASE)
_IN_LOCK = re.compile(r"[/\\](threading|asyncio[/\\]locks|synchronize|_synchronization)\.py$")
_AT_REST_IN = re.compile(r"[/\\](selectors|queues?|threading|asyncio[/\\]\w+|multiprocessing[/\\]connection)\.py$")
_IN_QUEUE = re.compile(r"[/\\](queues?|multiprocessing[/\\]connection)\.py$")
_IN_POOL = re.compile(r"[/\\](pool|futures[/\\]\w+)\.py$")
_IN_THREAD_POOL = re.compile(
    r"[/\\](futures[/\\](_base|thread)|multiprocessing[/\\]pool|asyncio[/\\](threads|taskgroups))\.py$"
)
_AWAITS_JOB = re.compile(r"await (\S*\.)?(run_in_executor|gather|wait|wait_for|wrap_future)$|.*await \w+$")


def is_waiting(piece: StackTime) -> bool:
    return (piece.waiting or 0) >= MOSTLY_WAITING


def lock_waited_for(piece: StackTime) -> str | None:
    """Its name in the source, if the piece is a wait for a lock or a semaphore."""
    place = last_of_yours(piece.stack)
    if place is None or not is_waiting(piece):
        return None
    found, below = _LOCK.match(place.text) or _LOCK_AMONG_OTHERS.match(place.text), _below_yours(piece.stack)
    # A plain lock is native, so a wait for it has no frame below the user's.
    if found and (not below or _IN_LOCK.search(below[0].file) or re.search("lock|sem", place.text, re.IGNORECASE)):
        return found[1] or found[2]
    return None


def waits_for_a_job(piece: StackTime) -> bool:
    """For a job on a pool's thread to end."""
    place = last_of_yours(piece.stack)
    if place is None or not is_waiting(piece) or is_handing_over(piece.stack):
        return False
    return is_in_thread_pool(_below_yours(piece.stack)) or bool(_AWAITS_JOB.match(place.text))


def is_handing_over(stack: Stack) -> bool:
    """That may wait for a moment, while a thread starts."""
    return any(last_name(place.function) == "submit" for place in _below_yours(stack))


def is_in_thread_pool(stack: Stack) -> bool:
    return any(_IN_THREAD_POOL.search(place.file) for place in stack)


def waits_for_a_process(piece: StackTime) -> bool:
    place, below = last_of_yours(piece.stack), _below_yours(piece.stack)
    if place is None or not is_waiting(piece):
        return False
    in_library = any(re.search(r"subprocess\.py$|multiprocessing|joblib", inner.file) for inner in below)
    return in_library or place.text.startswith(("os.system", "os.wait"))


def waits_for_a_producer(piece: StackTime) -> bool:
    """For a thread or a process of the program's own, through a queue or a pipe."""
    place, below = last_of_yours(piece.stack), _below_yours(piece.stack)
    if place is None or any(IN_LOADER.search(inner.file) or _IN_POOL.search(inner.file) for inner in below):
        return False
    if below:
        is_signalled = bool(_IN_LOCK.search(below[0].file)) and last_name(below[0].function) in ("wait", "wait_for")
        return is_signalled or (bool(_IN_QUEUE.search(below[0].file)) and not below[0].function.endswith("put"))
    return bool(re.search(r"(^|[._ ])(q|queue|jobs|inbox)\w*\.get$", place.text, re.IGNORECASE))  # a SimpleQueue


def waits_for_a_message(piece: StackTime, model_call: Stack, listings: Iterable[Listing]) -> bool:
    """From a socket, a broker or a terminal, or by sleeping while there is none."""
    place = last_of_yours(piece.stack)
    if place is None:
        return False
    if _receives(piece.stack):
        return not any(_asks_first(place, listing) for listing in listings)
    return _sleeps_between_looks(place, model_call)


def is_at_rest(piece: StackTime) -> bool:
    """Whether its thread has nothing to do. One that waits for a disk, a download or another program is at work."""
    if piece.stack and piece.stack[-1].function == IMPORT:
        return True
    if not is_waiting(piece):
        return False
    yours, below = your_places(piece.stack), _below_yours(piece.stack)
    if not yours or _receives(piece.stack):
        return True
    if below and _AT_REST_IN.search(below[0].file) and last_name(below[0].function) != "sleep":
        return True
    # Inside a step, a sleep is that step's time.
    outermost = next((place for place in yours if place.loops), yours[-1])
    return bool(_PAUSES.search(outermost.text)) or waits_for_a_job(piece) or waits_for_a_producer(piece)


def is_name_of_rest(name: str) -> bool:
    """What a thread calls when it has nothing to do until a request, a frame or its next turn comes."""
    return bool(_RESTS.search(name))


def _receives(stack: Stack) -> bool:
    place = stack[your_depths(stack)[-1]]
    called = [place.text, *(inner.function for inner in _below_yours(stack)[:3] if not place.is_call)]
    is_named_so = any(_RECEIVES.fullmatch(last_name(name).removeprefix("await ")) for name in called)
    return is_named_so or bool(_READS_INPUT.search(place.text))


def _asks_first(place: Place, listing: Listing) -> bool:
    """Whether its loop has sent something just before, so that what it waits for is a reply."""
    if listing.file != place.file or not place.loops:
        return False
    lines = zip(listing.numbers, listing.lines, strict=False)
    return any(place.loops[-1].line < number < place.line and _SENDS.search(line) for number, line in lines)


def _sleeps_between_looks(place: Place, model_call: Stack) -> bool:
    """As in `if not jobs: time.sleep(1); continue`."""
    if last_name(place.text) != "sleep" or not place.loops:
        return False
    beside = next((other for other in model_call if other.code == place.code), None)
    return beside is not None and not set(place.branches) <= set(beside.branches)


def _below_yours(stack: Stack) -> Stack:
    return stack[max(your_depths(stack), default=len(stack)) + 1 :]
