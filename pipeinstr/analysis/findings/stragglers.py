"""A process that is slower than peers that did the same work, by more than chance, a cold start or its load explain."""

from __future__ import annotations

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from math import sqrt

from pipeinstr.analysis.entries.pipelines import NS_PER_MS
from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.processes import ProcessPart, parts_by_process, peers_of
from pipeinstr.model.histogram import bucket_floor

STRAGGLER = FindingKind("straggler", needs_stages=False)

_RATIO = 1.25
# Ranks are dealt their work. Workers get theirs by chance, so it takes more to tell.
_ENOUGH_FOR_A_RANK, _ENOUGH_FOR_A_WORKER = 3, 5  # iterations
_ERRORS_FOR_A_RANK, _ERRORS_FOR_A_WORKER = 2, 4  # standard errors
_BARELY_USED = 0.1  # of the time that a typical peer worked
_OTHER_WORK = 0.1  # of its time in this pipeline


@dataclass(frozen=True)
class _Pace:
    """A process's time per iteration, without its slowest one, which is usually its first."""

    count: int
    mean_ns: float
    median_ns: float
    variance: float


def straggler(case: Case) -> Iterator[Finding]:
    shares = parts_by_process(case.pipeline, case.run) if len(case.run.shards) > 1 else []
    shares = [share for share in shares if share.shard.processes == 1 and _did_enough(share)]
    least = max(_RATIO * min((share.mean_ns for share in shares), default=0), NS_PER_MS / 10)
    for share in sorted((share for share in shares if share.mean_ns >= least), key=lambda share: -share.mean_ns):
        peers = [peer for peer in peers_of(share, shares) if not _was_busier(share, peer)]
        typical = statistics.median([peer.mean_ns for peer in peers] or [0])
        if typical and share.mean_ns >= _RATIO * typical and _is_slower(share, peers):
            seen = (
                f"Straggler: {share.name} takes {share.mean_ns / typical:.1f} times as long per iteration of "
                f"{case.pipeline.name} as the others."
            )
            remedy = "Check its inputs, and what else runs on its device."
            added = case.share((share.mean_ns - typical) * share.pipeline.iters)
            yield Finding(STRAGGLER, subject=share.name, seen=seen, remedy=remedy, share=added, location=None)
            return


RULES = (straggler,)


def _did_enough(share: ProcessPart) -> bool:
    return share.pipeline.iters >= (_ENOUGH_FOR_A_WORKER if share.shard.process.rank is None else _ENOUGH_FOR_A_RANK)


def _was_busier(share: ProcessPart, peer: ProcessPart) -> bool:
    """Whether its iterations had to share it with more requests, of this route or of another, than the peer's did."""
    if share.shard.peak_concurrency <= 1:
        return False
    if (
        share.shard.peak_concurrency > peer.shard.peak_concurrency
        and share.pipeline.iters > _RATIO * peer.pipeline.iters
    ):
        return True
    ours = {root.id for root in share.pipeline.roots} | {step.id for step in share.pipeline.steps}
    theirs = {root.id: root.calls for root in peer.outermost}
    others = [root for root in share.outermost if root.id not in ours]
    more_ns = sum(root.total_ns for root in others if root.calls > _RATIO * theirs.get(root.id, 0))
    return more_ns >= _OTHER_WORK * share.pipeline.end_to_end_ns


def _is_slower(share: ProcessPart, peers: list[ProcessPart]) -> bool:
    """In most of its iterations, and over enough of them to tell."""
    if share.pipeline.end_to_end_ns < _BARELY_USED * statistics.median(peer.pipeline.end_to_end_ns for peer in peers):
        return False
    own, others = _pace(share), [_pace(peer) for peer in peers]
    mean_ns = statistics.median(pace.mean_ns for pace in others)
    variance = statistics.fmean(pace.variance for pace in others)
    # A few iterations may all happen to be long ones, so its own spread is taken to be no less than its peers'.
    error_ns = sqrt(max(own.variance, variance) / own.count + variance / sum(pace.count for pace in others))
    errors = _ERRORS_FOR_A_WORKER if share.shard.process.rank is None else _ERRORS_FOR_A_RANK
    return (
        own.median_ns >= _RATIO * statistics.median(pace.median_ns for pace in others)
        and own.mean_ns - mean_ns >= errors * error_ns
    )


def _pace(share: ProcessPart) -> _Pace:
    entry = share.pipeline.entry
    if entry is None or entry.iterations.count < 2:  # a loop's iterations are not measured one by one
        return _Pace(share.pipeline.iters, share.mean_ns, share.mean_ns, 0)
    times = entry.iterations
    count, slowest = times.count - 1, max(times.buckets)
    mean_ns = (times.total - times.high) / count
    squares = sum((n - (b == slowest)) * (bucket_floor(b) - mean_ns) ** 2 for b, n in times.buckets.items())
    return _Pace(count, mean_ns, times.percentile(50) or 0, squares / max(count - 1, 1))
