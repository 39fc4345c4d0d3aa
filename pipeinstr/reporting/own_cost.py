"""Measures what each form of timing adds on this machine, for the note on operations that are too short."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from pipeinstr.common.unpatched import time
from pipeinstr.devices.probe import DeviceProbe
from pipeinstr.hooks.timed_calls import Timing, timed_wrapper
from pipeinstr.model.roles import Form

_CALLS, _ROUNDS = 100, 5


@cache
def costs_ns(benchmark_class: Any) -> dict[str, int]:
    """Each is measured on a benchmark of its own, which is not reported."""
    scratch = benchmark_class(True)
    recorder = scratch._recorder
    # These thousands of calls must not wait for the program's device, nor give it events.
    recorder.probes[:] = [probe for probe in recorder.probes if not isinstance(probe, DeviceProbe)]
    recorder.heed_probes()

    def empty() -> None:
        pass

    def block() -> None:
        with scratch.span("block"):
            pass

    def forever() -> Iterator[None]:
        while True:
            yield

    def loop(function: Callable[[], object]) -> int:
        start = time.perf_counter_ns()
        for _ in range(_CALLS):
            function()
        return time.perf_counter_ns() - start

    hook = Timing("pipeinstr:own_cost", name=lambda: "hook", items=lambda: 1, counters=lambda _: {})
    forms = {
        Form.CALL: scratch.timeit(empty),
        Form.CALL_WITH_ITEMS: scratch.timeit_with_options("items", items=lambda: 1)(empty),
        Form.BLOCK: block,
        Form.HOOK: timed_wrapper(recorder, hook, empty, None),
        Form.RESUME: scratch.timeit(forever)().__next__,
        Form.COUNT: lambda: scratch.count("count"),
    }
    timed_loop = scratch.timeit(loop)
    untimed_ns = min(loop(empty) for _ in range(_ROUNDS))
    costs = {}
    for form, function in forms.items():
        timed_ns = min(timed_loop(function) for _ in range(_ROUNDS))
        costs[form.value] = max(timed_ns - untimed_ns, 0) // _CALLS
    return costs
