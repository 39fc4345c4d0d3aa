"""Tells wrappers to step aside while torch turns code into a graph, without importing torch."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.imports.finder import after_import
from pipeinstr.instrument.portable import reduce_portably
from pipeinstr.record.recorder import Recorder, find_recorder


def run_while_tracing(function: Callable[..., None]) -> Callable[..., None]:
    """What torch.compiler.assume_constant_result does: dynamo calls the function as it traces, and records nothing."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@run_while_tracing
def _report_traced(token: str, name: str) -> None:
    """Takes the recorder's token, since dynamo passes only constants out of the code that it traces."""
    find_recorder(token).compiled[name] = None


class _Guard:
    def __init__(self) -> None:
        # Replaced once the program imports torch. Until then, `bool()` is the cheapest way to say False.
        self.is_tracing: Callable[[], bool] = bool
        self.is_compiling: Callable[[], bool] = bool  # dynamo only. The recorder asks about the other kinds itself
        self.can_compile = False  # until dynamo is imported, which spares most programs the question
        self.report_traced = _report_traced

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_portably(_the_guard, (), "is_tracing can_compile is_compiling report_traced")


guard = _Guard()


def _the_guard() -> _Guard:
    return guard


def _watch_torch(torch: ModuleType) -> None:
    try:
        compiler = torch.compiler
        # Unlike is_compiling, this is not process-wide, so other threads stay timed.
        is_dynamo_compiling = compiler.is_dynamo_compiling
        is_jit_tracing = torch._C._is_tracing
    except AttributeError as error:
        warn_of_fault("tell when this version of torch is compiling", error)
        return
    flags = vars(compiler)
    # Before export had a flag of its own, it set the one for compiling.
    exporting = "_is_exporting_flag" if "_is_exporting_flag" in flags else "_is_compiling_flag"

    def is_torch_tracing() -> bool:
        return is_dynamo_compiling() or is_jit_tracing() or flags.get(exporting, False)  # type: ignore[no-any-return]

    guard.is_tracing = Recorder.is_torch_tracing = is_torch_tracing
    guard.is_compiling = is_dynamo_compiling


after_import("torch", _watch_torch)
after_import("torch._dynamo", lambda _: setattr(guard, "can_compile", True))
