"""Tells wrappers to step aside while torch turns code into a graph, without importing torch."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType

import wrapt

from pipeinstr.record.hot import skip_torch_tracing
from pipeinstr.record.recorder import find_recorder
from pipeinstr.stderr import warn_of_fault

# Replaced once the program imports torch. Until then, `bool()` is the cheapest way to say False.
is_tracing: Callable[[], bool] = bool
is_compiling: Callable[[], bool] = bool  # dynamo only, which is all that code in front of `enter` need ask


def run_while_tracing(function: Callable[..., None]) -> Callable[..., None]:
    """What torch.compiler.assume_constant_result does: dynamo calls the function as it traces, and records nothing."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@run_while_tracing
def report_traced(token: str, name: str) -> None:
    """Takes the recorder's token, since dynamo passes only constants out of the code that it traces."""
    find_recorder(token).compiled[name] = None


def _watch_torch(torch: ModuleType) -> None:
    global is_tracing, is_compiling
    try:
        compiler = torch.compiler
        # Unlike is_compiling, this is not process-wide, so other threads stay timed.
        is_dynamo_compiling = compiler.is_dynamo_compiling
        is_jit_tracing = torch._C._is_tracing
    except AttributeError as error:
        warn_of_fault("tell when this version of torch is compiling", error)
        return
    flags = vars(compiler)

    def is_torch_tracing() -> bool:
        return is_dynamo_compiling() or is_jit_tracing() or flags.get("_is_exporting_flag", False)  # type: ignore[no-any-return]

    is_tracing, is_compiling = is_torch_tracing, is_dynamo_compiling
    skip_torch_tracing(is_jit_tracing, flags)


wrapt.register_post_import_hook(_watch_torch, "torch")
