"""Why a device waits, from a trace: the run's own, or a file by itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.wording import percent
from pipeinstr.model.device_use import DeviceUse

LAUNCH_BOUND = FindingKind(
    "launch-bound", slows_the_model="The device waits for its launches.", likely_saves=0.5, trial="cuda-graphs"
)
HOST_SYNCS = FindingKind("host-syncs", slows_the_model="It waits for the device again and again.", likely_saves=0.3)
PAGEABLE_COPIES = FindingKind("pageable-copies", likely_saves=0.5)

_MANY_KERNELS = 20
_LAUNCH_GAPS = 0.3  # of the trace
_BUSY_WITHOUT_PROFILER = 0.6
_MANY_WAITS = 5  # in each call. A transformers model has one or two, to look at its mask
_FEW_KERNELS = 10
_WAIT_GAPS = 0.1  # of the trace
_COPYING = 0.1  # of the busy time


class _Seen(NamedTuple):
    kind: FindingKind
    time_ns: int  # of the trace that it concerns
    text: str
    remedy: str


def findings_of_file(use: DeviceUse) -> list[Finding]:
    """Largest first. Their shares are of the time from the first device event to the last."""
    findings = []
    for seen in sorted(_seen_in(use), key=lambda seen: -seen.time_ns):
        share, text = min(seen.time_ns / use.span_ns, 1), f"In this trace, {seen.text}"
        findings.append(Finding(seen.kind, subject="", seen=text, remedy=seen.remedy, share=share, location=None))
    return findings


def traced_iterations(case: Case) -> Iterator[Finding]:
    """The latest trace of each operation speaks for it, since the first often holds a warm-up."""
    traces = sorted((trace for shard in case.run.shards for trace in shard.probes.traces), key=lambda t: t.iteration)
    latest = {trace.operation: trace.device_use for trace in traces}
    for root in case.outermost:
        use = latest.get(root.name)
        if use is None or not root.calls:
            continue
        # The profiler slows the host and not the kernels. Without it, they may well fill the call.
        is_busy_untraced = use.busy_ns >= _BUSY_WITHOUT_PROFILER * root.total_ns / root.calls
        for seen in _seen_in(use):
            if seen.kind is PAGEABLE_COPIES:
                share = case.share(seen.time_ns * root.calls)
            elif is_busy_untraced:
                continue
            else:
                share = case.inference_share(root) or case.share_of([root])
            text = f"In a trace of {root.name}{case.where(root)}, {seen.text}"
            yield case.finding(seen.kind, root, share, text, seen.remedy)


RULES = (traced_iterations,)


def _seen_in(use: DeviceUse) -> list[_Seen]:
    if not use.span_ns:
        return []
    return [*_launch_bound(use), *_host_syncs(use), *_pageable_copies(use)]


def _launch_bound(use: DeviceUse) -> Iterator[_Seen]:
    if use.kernels < _MANY_KERNELS or use.launch_gaps_ns < max(_LAUNCH_GAPS * use.span_ns, use.busy_ns):
        return
    text = (
        f"the device waits for the next launch for {percent(use.launch_gaps_ns / use.span_ns)} of the time: the median "
        f"of its {use.kernels:,} kernels takes {use.median_kernel_ns / 1000:,.1f} us. The profiler adds to that wait."
    )
    remedy = 'Pass larger batches, or use CUDA graphs, as torch.compile(mode="reduce-overhead") does.'
    if _waits_often(use):  # a graph cannot hold a wait
        remedy = "Pass larger batches."
    yield _Seen(LAUNCH_BOUND, use.launch_gaps_ns, text, remedy)


def _host_syncs(use: DeviceUse) -> Iterator[_Seen]:
    if not _waits_often(use) or use.wait_gaps_ns < _WAIT_GAPS * use.span_ns:
        return
    where = f" in each call of {use.waiting_call}" if use.waiting_call else ""
    operator = f", most often in {use.waiting_operator}" if use.waiting_operator else ""
    text = (
        f"the host waits for the device {round(use.waits / use.waiting_calls):,} times{where}{operator}. The device is "
        f"idle after those waits for {percent(use.wait_gaps_ns / use.span_ns)} of the time."
    )
    remedy = (
        "Keep values on the device and read them once: .item(), .cpu(), an if on a tensor and a mask as index all wait."
    )
    yield _Seen(HOST_SYNCS, use.wait_gaps_ns, text, remedy)


def _waits_often(use: DeviceUse) -> bool:
    """A call that is not known to be a model's may be a whole loop, which rightly waits after each pass's kernels."""
    if not use.waiting_calls or use.waits < _MANY_WAITS * use.waiting_calls:
        return False
    return use.is_waiting_call_a_model or use.kernels_between_waits <= _FEW_KERNELS


def _pageable_copies(use: DeviceUse) -> Iterator[_Seen]:
    if not use.large_pageable_ns or use.large_pageable_ns < _COPYING * use.busy_ns:
        return
    copies = "1 copy" if use.pageable_copies == 1 else f"{use.pageable_copies:,} copies"
    text = (
        f"the device gets {use.pageable_bytes / 1e6:,.0f} MB in {copies} from memory that is not pinned, which is "
        f"{percent(use.large_pageable_ns / max(use.busy_ns, use.large_pageable_ns))} of its busy time."
    )
    remedy = (
        "If they are inputs, and not weights that are copied once, pin them, as a DataLoader's pin_memory=True does, "
        "and copy them with non_blocking=True."
    )
    yield _Seen(PAGEABLE_COPIES, use.large_pageable_ns, text, remedy)
