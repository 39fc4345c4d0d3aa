"""Stage and counter names, and the process-wide list of operations that count as inference."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

ENTRY_POINT_NAME = "_entry_point_"
STAGES = PREPROCESSING, INFERENCE, POSTPROCESSING = ("preprocessing", "inference", "postprocessing")
# Counters that adapters fill and findings read.
REAL_TOKENS, PADDED_TOKENS, EMPTY_SLOTS = "real tokens", "padded tokens", "empty batch slots"
PAST_THE_LONGEST = "padding past the longest text"
UNMATCHED, POOL_WAIT = "(unmatched)", "wait for a thread"  # a request that has no route yet, and a step of one
# A request's counters. The wait before the application is measured for only some of them.
WAITS_MEASURED, WAITS, WAIT_MS = "waits measured", "found the server full", "ms before the application"
FULL_NS = 5_000_000  # the kernel counts in steps of up to 4 ms, so a shorter wait may be none
PROXY_STAMPS, PROXY_WAIT_MS = "with X-Request-Start", "ms since X-Request-Start"
LOOP_HOLDS, LOOP_HOLD_MS = "times it blocked the event loop", "ms it blocked the event loop"
BLOCKING_NS = 30_000_000  # a shorter hold of the event loop is not counted there
LOOP_STALLS = "found the event loop held by no request"
POOL_FULL = "found the thread pool full"
# A remote call's counters, and the row of a client's sleep between two tries.
FAILED_REPLIES = "replies of "  # and the status
PAUSE_AFTER_FAILURE_MS = "ms since the same call failed"
RETRY_WAIT = "wait to retry"
WAIT_COUNTERS = (
    *(WAITS_MEASURED, WAITS, WAIT_MS, PROXY_STAMPS, PROXY_WAIT_MS),
    *(LOOP_HOLDS, LOOP_HOLD_MS, LOOP_STALLS, POOL_FULL),
    PAUSE_AFTER_FAILURE_MS,
)

QUEUE_TIME = "queue"  # beside the stages, for the part of Other that is spent in queues

_inference_operations: list[str] = []


def get_inference_operations() -> list[str]:
    """The names of the operations that count as inference."""
    return list(_inference_operations)


def set_inference_operations(names: Iterable[str]) -> None:
    """Replace the inference operations. Calls that are already recorded are affected too."""
    if isinstance(names, str):
        raise TypeError(f"set_inference_operations takes a list of names, such as [{names!r}]")
    _inference_operations[:] = _checked(names)


def add_inference_operations(*names: str) -> None:
    """Count the operations with these names as inference too."""
    _inference_operations[:] = _checked([*_inference_operations, *names])


def check_stage(stage: object) -> None:
    if stage is not None and stage not in STAGES:
        raise ValueError(f"stage must be one of {', '.join(STAGES)}, not {stage!r}")


def _checked(names: Iterable[str]) -> list[str]:
    listed = list(names)
    for name in listed:
        if not isinstance(name, str):
            raise TypeError(f"an inference operation is given by its name, a str, not {name!r}")
    return list(dict.fromkeys(listed))
