"""What the runtime adds: a cold start, threads that compete, compiling, garbage collection, a busy machine."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TypeVar

from pipeinstr.analysis.entries.pipelines import NS_PER_MS
from pipeinstr.analysis.findings.case import Case, short
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.iterations import extremes
from pipeinstr.analysis.processes import ProcessPart, parts_by_process, wall_ns
from pipeinstr.analysis.wording import counted, percent
from pipeinstr.model.evidence import CollectorTime, CoreWait, LoopOverInputs, Recompiles, RecompilingTime, Threads
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.run import Shard

COLD_START = FindingKind("cold-start", likely_saves=0.2)  # a warm-up only moves that time
THREADS = FindingKind("threads", slows_the_model="Its threads compete for cores.", likely_saves=0.4, trial="threads")
RECOMPILES = FindingKind("recompiles", slows_the_model="It is compiled again and again.")
GC = FindingKind("gc", is_about_its_row=True, likely_saves=0.8)
BUSY_MACHINE = FindingKind("busy-machine", likely_saves=0.1)  # it is the figures that are wrong, not the program

_Kind = TypeVar("_Kind", CollectorTime, CoreWait)
_COLD_RATIO, _VERY_COLD_RATIO, _PAST_THE_SLOWEST, _COLD_SHARE = 2, 10, 1.5, 0.1
_COLD_REQUEST_NS = 50 * NS_PER_MS  # a framework's own first request takes several milliseconds
_GC_SHARE = 0.05
_NO_CORE_SHARE, _NO_CORE_NS = 0.2, 250 * NS_PER_MS
_THREAD_SETTINGS = {
    "torch": "OMP_NUM_THREADS or torch.set_num_threads",
    "onnxruntime": "intra_op_num_threads in the session's options",
}


def cold_start(case: Case) -> Iterator[Finding]:
    found, root = extremes(case.pipeline), case.pipeline.pacer
    if any(its is root and loop.feeds_back for its, loop in case.evidence(LoopOverInputs)):
        return  # the first of a run of token steps reads the whole prompt
    if found is None or found.cold is None or not found.median.duration_ns:
        return
    cold, median = found.cold.duration_ns, found.median.duration_ns
    share = case.share(cold - median)
    # Well past the slowest of the rest too, or it is only a large input or a busy machine.
    stands_out = cold >= max(_COLD_RATIO * median, _PAST_THE_SLOWEST * found.slowest.duration_ns)
    # Nearly every model's first call is a little slow.
    is_large = share >= _COLD_SHARE or cold >= _VERY_COLD_RATIO * median
    least_ns = _COLD_REQUEST_NS if case.pipeline.is_request else NS_PER_MS
    if stands_out and is_large and cold - median >= least_ns:
        seen = (
            f"The cold first call of {root.name} took {cold / NS_PER_MS:,.1f} ms, {cold / median:.1f} times the "
            f"median, and adds {case.size(share)}{case.where(root)}."
        )
        remedy = (
            "Unless its input was larger, warm up with a call before the real ones. INFER_BENCHMARK_WARMUP=1 leaves it "
            "out of these figures."
        )
        yield case.finding(COLD_START, root, share, seen, remedy)


def threads(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    if not pipeline.staging.has_inference:
        return
    shares = [share for share in parts_by_process(pipeline, case.run) if share.shard.processes == 1]
    for share in shares:
        cores = share.shard.process.cores
        peers = [_threads_used(case, other) for other in shares if other is share or _run_together(share, other)]
        total, (most, runtime) = sum(count for count, _ in peers), max(peers)
        if 0 < cores < total and most > 1:
            where = f" in {len(peers)} processes" if len(peers) > 1 else ""
            part = case.pipeline.elapsed.stages[INFERENCE]
            seen = (
                f"{total} compute threads{where} share {counted(cores, 'core')}, and slow each other down in the "
                f"model{case.where(pipeline.pacer)}, which takes {case.size(part)}."
            )
            remedy = f"Set {_THREAD_SETTINGS.get(runtime, 'its thread count')} to {max(cores // len(peers), 1)}."
            yield case.finding(THREADS, pipeline.pacer, part, seen, remedy)
            return


def recompiles(case: Case) -> Iterator[Finding]:
    for root in dict.fromkeys(root for root, _ in case.evidence(Recompiles)):
        count = sum(piece.count for its, piece in case.evidence(Recompiles) if its is root)
        time = sum(piece.time_ns for its, piece in case.evidence(RecompilingTime) if its is root)
        seen = (
            f"torch.compile compiles {root.name} again {counted(count, 'time')} after its second call"
            f"{case.where(root)}: {case.size(case.share(time))}."
        )
        remedy = (
            "Keep the inputs' shapes and the Python values that it reads the same, or pass dynamic=True. "
            "TORCH_LOGS=recompiles says what changed."
        )
        yield case.finding(RECOMPILES, root, case.share(time), seen, remedy)


def gc(case: Case) -> Iterator[Finding]:
    collecting_ns = sum(_collecting_ns(case, shard) for shard in case.run.shards)
    # Any of the time between jobs may have been spent collecting. A server is at rest between its requests.
    if case.is_written_loop:
        collecting_ns -= case.pipeline.idle_ns
    elif not case.pipeline.is_request:
        processes = [part.pipeline for part in parts_by_process(case.pipeline, case.run)]
        collecting_ns -= sum(max(wall_ns(part) - part.end_to_end_ns, 0) for part in processes)
    # It is known only for the whole period, which for a timed entry point may hold much else.
    period = case.pipeline.end_to_end_ns if case.is_written_loop else wall_ns(case.pipeline)
    share = min(collecting_ns / max(period, case.pipeline.end_to_end_ns, 1), 1)
    asked: Counter[str] = Counter()
    for piece in (sample.piece for sample in case.samples):
        asked.update({place.location: round(piece.time_ns) for place in piece.stack if place.text == "gc.collect"})
    asked_share = case.share(sum(asked.values()))
    if asked_share >= max(_GC_SHARE, share / 2) and not _is_one_pause(case):
        location = max(asked, key=asked.__getitem__)
        seen = f"Garbage collection takes {case.size(asked_share)}, in gc.collect() at {short(location)}."
        remedy = "Drop that call, or make it far less often."
        yield Finding(GC, subject="gc.collect", seen=seen, remedy=remedy, share=asked_share, location=location)
    elif share >= _GC_SHARE:
        remedy = "Call gc.freeze() once everything is loaded, or make fewer objects in each pass."
        yield case.finding(GC, case.pipeline.pacer, share, f"Garbage collection takes {case.size(share)}.", remedy)


def busy_machine(case: Case) -> Iterator[Finding]:
    waits = [max(seen, key=lambda wait: wait.watched_ns) for seen in _by_shard(case, CoreWait)]
    waited_ns = sum(wait.time_ns for wait in waits)
    share = min(waited_ns / (sum(wait.watched_ns for wait in waits) or 1), 1)
    if share < _NO_CORE_SHARE or waited_ns < _NO_CORE_NS or any(threads(case)):
        return
    seen = f"The program was ready to run but had no core for {percent(share)} of its time, so its times are inflated."
    remedy = "Measure again when less else is running, or give it more cores."
    if len(case.run.shards) > 1 or case.pipeline.peak_concurrency > 1:
        remedy = "If its own workers outnumber the cores, use fewer. If not, measure again when less else is running."
    yield Finding(BUSY_MACHINE, subject=case.pipeline.name, seen=seen, remedy=remedy, share=share, location=None)


RULES = (cold_start, threads, recompiles, gc, busy_machine)


def _by_shard(case: Case, kind: type[_Kind]) -> list[list[_Kind]]:
    """The evidence of each process that has any."""
    return [seen for shard in case.run.shards if (seen := case.evidence_in(shard, kind))]


def _is_one_pause(case: Case) -> bool:
    pieces = [max(seen, key=lambda piece: piece.time_ns) for seen in _by_shard(case, CollectorTime)]
    return bool(pieces) and all(piece.is_mostly_one_pause for piece in pieces)


def _collecting_ns(case: Case, shard: Shard) -> int:
    """The steps of one loop have all seen the same collections. A single pause says nothing of the next pass."""
    piece = max(case.evidence_in(shard, CollectorTime), key=lambda piece: piece.time_ns, default=None)
    if piece is None:
        return 0
    return piece.time_ns - (piece.longest_ns or 0) if piece.is_mostly_one_pause else piece.time_ns


def _threads_used(case: Case, share: ProcessPart) -> tuple[int, str]:
    """By the runtime that ran the model. Without `auto` that is not known, and is taken to be torch if it is there."""
    if seen := case.evidence_in(share.shard, Threads):
        return max((piece.count, piece.runtime) for piece in seen)
    process = share.shard.process
    return 1 if case.run.auto or process.devices else process.threads.get("torch", 1), "torch"


def _run_together(one: ProcessPart, other: ProcessPart) -> bool:
    ours, theirs = one.pipeline.roots[0], other.pipeline.roots[0]
    middle = (ours.started_ns + ours.ended_ns) // 2
    return one.shard.process.host == other.shard.process.host and theirs.started_ns <= middle <= theirs.ended_ns
