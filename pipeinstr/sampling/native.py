"""Runs the native sampler, `sampling/_sampler.c`, and turns its log into samples. `_sampler_log.h` has the format."""

from __future__ import annotations

import sys
from importlib import import_module
from operator import itemgetter
from struct import Struct

from pipeinstr.interrupts import ignoring
from pipeinstr.launch import background
from pipeinstr.sampling.frames import Frame, Sample, Stack, action_of, key_coroutines_by_frame
from pipeinstr.unpatched import thread

_SAMPLE, _STACK, _PLACE, _FORGET = range(4)
_RECORD = Struct("<hhiQqqQ")
_PLACE_NUMBERS = Struct("<12i")
_WAITING = (False, True, None)  # the last is at -1


class Unavailable(Exception):
    """The native sampler cannot work here. The message says why, and what would help."""


class NativeSampler:
    """Sees every thread at any instruction, without the GIL."""

    method = "native"

    def __init__(self) -> None:
        self._frames: dict[int, Frame] = {}
        self._stacks: dict[int, Stack] = {}
        if sys.platform != "linux":
            raise Unavailable("the native sampler needs Linux; profile there for finer results")
        try:
            compiled = import_module("pipeinstr.sampling._sampler")
        except ImportError:
            raise Unavailable(
                "the native sampler was not built; install a C compiler and reinstall pipeinstr"
            ) from None
        if not hasattr(compiled, "Sampler"):
            raise Unavailable("the native sampler does not know this Python; use a standard 64-bit 3.10 to 3.14")
        try:
            self._compiled = compiled.Sampler(background._Scheduler._loop.__code__, _may_have_seccomp_filter())
        except PermissionError:
            raise Unavailable("this system forbids process_vm_readv; allow it in the seccomp profile") from None
        if not self._saw_its_creator():
            raise Unavailable("the native sampler does not fit this Python; reinstall pipeinstr from source")
        key_coroutines_by_frame(False)
        self._paused_for_forks = background.PausedForForks(self._compiled.start, self._compiled.stop)

    def drain(self) -> list[Sample]:
        try:
            samples = self._read(self._compiled.take())
        except BaseException:  # a signal handler may raise anywhere, and the rest of the log may describe stacks
            self._compiled.forget()
            raise
        samples.sort(key=itemgetter(0))  # an idle thread's last sample is logged only once it has woken
        return samples

    def slow_down(self) -> None:
        self._compiled.slow_down()

    def stop(self) -> None:
        self._paused_for_forks.close()

    def _saw_its_creator(self) -> bool:
        """Tests the look that the compiled sampler took as it was made, since a layout may change in any release."""
        own_id, code = thread.get_native_id(), NativeSampler.__init__.__code__
        seen = [sample.stack.frames[-1] for sample in self.drain() if sample.thread == own_id]
        return any((frame.file, frame.first_line) == (code.co_filename, code.co_firstlineno) for frame in seen)

    def _read(self, log: bytes) -> list[Sample]:
        samples: list[Sample] = []
        stacks, unpack, size, new = self._stacks, _RECORD.unpack_from, _RECORD.size, tuple.__new__
        at, end = 0, len(log)
        while at < end:
            kind, waiting, native_id, key, time_ns, weight_ns, extra = unpack(log, at)
            at += size
            if kind != _SAMPLE:
                self._learn(kind, key, log[at : at + extra])
                at += extra
            elif (stack := stacks.get(key)) is not None:
                samples.append(new(Sample, (time_ns, weight_ns, native_id, stack, _WAITING[waiting], extra)))
        return samples

    def _learn(self, kind: int, key: int, payload: bytes) -> None:
        if kind == _PLACE:
            self._frames[key] = _frame_from(payload)
        elif kind == _STACK:
            frames = tuple(map(self._frames.get, memoryview(payload).cast("Q")))
            if all(frames):  # else a drain was interrupted
                self._stacks[key] = Stack(frames)  # type: ignore[arg-type]
        elif kind == _FORGET:
            self._frames.clear()
            self._stacks.clear()


def _frame_from(payload: bytes) -> Frame:
    numbers = _PLACE_NUMBERS.unpack_from(payload)
    line, end_line, column, end_column, first, order, opcode, is_coroutine, file_width, file_bytes, width, _ = numbers
    name_start = _PLACE_NUMBERS.size + file_bytes
    return Frame(
        _text(payload[_PLACE_NUMBERS.size : name_start], file_width),
        _text(payload[name_start:], width),
        first,
        line or first,
        end_line or line or first,
        None if column < 0 else column,
        None if end_column < 0 else end_column,
        order,
        action_of(opcode),
        is_coroutine > 0,
    )


def _text(characters: bytes, width: int) -> str:
    if width == 1:
        return characters.decode("latin-1")
    # A codec would refuse the lone surrogates that stand for undecodable bytes in a file's name.
    points = memoryview(characters).cast("H" if width == 2 else "I")
    return "".join(chr(min(point, sys.maxunicode)) for point in points)


def _may_have_seccomp_filter() -> bool:
    with ignoring(OSError), open("/proc/thread-self/status", "rb") as file:
        status = file.read()
        return b"\nSeccomp:" in status and b"\nSeccomp:\t0" not in status
    return True
