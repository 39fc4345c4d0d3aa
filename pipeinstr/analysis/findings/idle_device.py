"""A device that has nothing to do while the host works."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.device_use import device_use
from pipeinstr.analysis.findings.case import Case, short
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.first_pass import one_off_ns
from pipeinstr.analysis.wording import percent
from pipeinstr.model.tree import UNKNOWN_LOCATION, walk

GPU_IDLE = FindingKind("gpu-idle", is_about_its_row=True, likely_saves=0.5)

_HALF = 0.5


def gpu_idle(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    use = device_use(pipeline, case.run)
    if use is None or use.is_shared or not use.host_steps or pipeline.iters < 2:
        return
    one_off = {node: case.share(time_ns) for node, time_ns in one_off_ns(pipeline).items()}
    steady = {node: max(share - one_off.get(node, 0), 0) for node, share in use.host_steps.items()}
    if 1 - use.most_busy < _HALF or sum(steady.values()) < _HALF * (1 - sum(one_off.values())):
        return
    node = max(steady, key=steady.__getitem__)
    row = pipeline.sampled.get(node)
    name = node.name if row is None else row.name
    if node is pipeline.entry:
        name = f"code in {name} that is not timed"
    location = pipeline.location_of(next(path for path in walk(pipeline.roots) if path[-1] is node))
    where = "" if location == UNKNOWN_LOCATION else f" at {short(location)}"
    seen = (
        f"The device looks idle for {case.size(1 - use.most_busy)}. It waits longest for {name}{where}: "
        f"{percent(use.host_steps[node])}. If that step waits for work of its own on the device, that is taken for "
        "idle time too: INFER_BENCHMARK_TRACE=1 tells them apart."
    )
    remedy = (
        "Make that cheaper, or let it run while the device works: in a loader's workers, on a thread, or before the "
        "model's result is read."
    )
    yield Finding(GPU_IDLE, subject=name, seen=seen, remedy=remedy, share=use.host_steps[node], location=location)


RULES = (gpu_idle,)
