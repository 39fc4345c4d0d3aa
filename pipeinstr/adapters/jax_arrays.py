"""JAX's arrays are lazy: a call returns before they are computed. The JAX and Keras adapters wait for them here."""

from __future__ import annotations

import sys
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.call import Call
from pipeinstr.record.recorder import Recorder


def is_jax_tracing() -> bool:
    """Whether this thread is under jit, grad, vmap or another transformation."""
    core = sys.modules.get("jax._src.core")
    return core is not None and not core.trace_state_clean()


def waits(recorder: Recorder) -> dict[str, Any]:
    """The `before` and `after` of a hook whose target takes and gives JAX arrays."""
    mode = recorder.config.device_timing

    def note(*_: Any, **__: Any) -> None:
        recorder.note(
            f"With INFER_BENCHMARK_DEVICE_TIMING={mode}, JAX's results are not waited for. Its rows hold only the time "
            "to start the work, and the rest shows where a result is first read. Unset it to time the work itself."
        )

    def wait_and_say_so(call: Call, result: Any, /, *_: Any, **__: Any) -> None:
        _wait_for_result(call, result)
        if _has_accelerator():
            recorder.note(
                "JAX has no events to time its device by. So each of its calls is waited for, and the host no longer "
                "overlaps the device. INFER_BENCHMARK_DEVICE_TIMING=off leaves it alone."
            )

    if mode == "auto":
        return {"before": _wait_for_arguments, "after": wait_and_say_so}
    if mode == "sync":
        return {"before": _wait_for_arguments, "after": _wait_for_result}
    return {"before": note}


def _has_accelerator() -> bool:
    """Ask only after a call, which has started JAX's backend."""
    return bool(sys.modules["jax"].default_backend() != "cpu")


def _wait_for_arguments(_: Call, /, *args: Any, **kwargs: Any) -> None:
    """Or the work that makes them would be taken for this call's."""
    _wait((args, kwargs))


def _wait_for_result(_: Call, result: Any, /, *__: Any, **___: Any) -> None:
    _wait(result)


def _wait(values: Any) -> None:
    jax = sys.modules["jax"]
    with ignoring(Exception):  # an array keeps its error, so the program still meets it where it would have
        for leaf in jax.tree_util.tree_leaves(values):
            if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer):
                leaf.block_until_ready()
