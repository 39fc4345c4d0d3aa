"""What the runtime adds, and what makes the figures themselves less than they seem."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pipeinstr.analysis.entries.pipelines import END_TO_END, NS_PER_MS
from pipeinstr.analysis.findings.case import Case, Finding, short
from pipeinstr.analysis.iterations import extremes
from pipeinstr.analysis.processes import Share, shares_of, wall_ns
from pipeinstr.analysis.verdict import how_to_sample
from pipeinstr.analysis.wording import counted, listed
from pipeinstr.model import evidence
from pipeinstr.model.labels import BATCH, INFERENCE
from pipeinstr.model.run import Shard
from pipeinstr.model.stacks import NONE, OWN
from pipeinstr.model.tree import descend

_COLD_RATIO, _VERY_COLD_RATIO, _PAST_THE_SLOWEST, _COLD_SHARE = 2, 10, 1.5, 0.1
_COLD_REQUEST_NS = 50 * NS_PER_MS  # a framework's own first request takes several milliseconds
_GC_SHARE = 0.05
_UNTIMED_SHARE = 0.15
_ENOUGH_ITERATIONS = 3
_THREAD_SETTINGS = {
    "torch": "OMP_NUM_THREADS or torch.set_num_threads",
    "onnxruntime": "intra_op_num_threads in the session's options",
}


def cold_start(case: Case) -> Iterator[Finding]:
    found, root = extremes(case.pipeline), case.pipeline.pacer
    if any(its is root and seen.amount for its, seen in case.seen(evidence.INDEPENDENT_PASSES)):
        return  # the first of a run of token steps reads the whole prompt
    if found is not None and found.cold is not None and found.median.duration_ns:
        cold, median = found.cold.duration_ns, found.median.duration_ns
        share = case.share(cold - median)
        # Well past the slowest of the rest too, or it is only a large input or a busy machine.
        stands_out = cold >= max(_COLD_RATIO * median, _PAST_THE_SLOWEST * found.slowest.duration_ns)
        # Nearly every model's first call is a little slow.
        is_large = share >= _COLD_SHARE or cold >= _VERY_COLD_RATIO * median
        if stands_out and is_large and cold - median >= (_COLD_REQUEST_NS if case.pipeline.is_request else NS_PER_MS):
            text = (
                f"The cold first call of {root.name} took {cold / NS_PER_MS:,.1f} ms, {cold / median:.1f} times the "
                f"median, and adds {case.size(share)}{case.where(root)}. Unless its input was larger, warm up with a "
                "call before the real ones. INFER_BENCHMARK_WARMUP=1 leaves it out of these figures."
            )
            yield Finding("cold-start", text, share, case.location(root))


def threads(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    shares = [share for share in shares_of(pipeline, case.run) if share.shard.processes == 1]
    for share in shares if pipeline.staging.has_inference else ():
        cores = share.shard.process.cores
        peers = [_threads_used(case, other) for other in shares if other is share or _run_together(share, other)]
        total, (most, runtime) = sum(count for count, _ in peers), max(peers)
        if 0 < cores < total and most > 1:
            where = f" in {len(peers)} processes" if len(peers) > 1 else ""
            part = case.pipeline.elapsed.stages[INFERENCE]
            text = (
                f"{total} compute threads{where} share {counted(cores, 'core')}, and slow each other down in the "
                f"model{case.where(pipeline.pacer)}, which takes {case.size(part)}. "
                f"Set {_THREAD_SETTINGS.get(runtime, 'its thread count')} to {max(cores // len(peers), 1)}."
            )
            yield Finding("threads", text, part, case.location(pipeline.pacer))
            return


def recompiles(case: Case) -> Iterator[Finding]:
    for root in dict.fromkeys(root for root, _ in case.seen(evidence.RECOMPILES)):
        count, time = (
            sum(seen.amount for its, seen in case.seen(kind) if its is root)
            for kind in (evidence.RECOMPILES, evidence.RECOMPILE_NS)
        )
        text = (
            f"torch.compile compiles {root.name} again {counted(count, 'time')} after its second call"
            f"{case.where(root)}: {case.size(case.share(time))}. Keep the inputs' shapes and the Python values that it "
            "reads the same, or pass dynamic=True. TORCH_LOGS=recompiles says what changed."
        )
        yield Finding("recompiles", text, case.share(time), case.location(root))


def gc(case: Case) -> Iterator[Finding]:
    collecting_ns = sum(_collecting_ns(case, shard) for shard in case.run.shards)
    # It is known only for the whole period, which for a timed entry point may hold much else.
    period = case.pipeline.end_to_end_ns if case.is_written_loop else wall_ns(case.pipeline)
    share = min(collecting_ns / max(period, case.pipeline.end_to_end_ns, 1), 1)
    asked: Counter[str] = Counter()
    for piece in (piece for row in case.pipeline.sampled.values() for piece in row.pieces):
        asked.update({place.location: round(piece.time_ns) for place in piece.stack if place.text == "gc.collect"})
    asked_share = case.share(sum(asked.values()))
    if asked_share >= max(_GC_SHARE, share / 2):
        location = max(asked, key=asked.__getitem__)
        text = (
            f"Garbage collection takes {case.size(asked_share)}, in gc.collect() at {short(location)}. "
            "Drop that call, or make it far less often."
        )
        yield Finding("gc", text, asked_share, location)
    elif share >= _GC_SHARE:
        remedy = "Call gc.freeze() once everything is loaded, or make fewer objects in each pass."
        text = f"Garbage collection takes {case.size(share)}. {remedy}"
        yield Finding("gc", text, share, case.location(case.pipeline.pacer))


def untimed(case: Case) -> Iterator[Finding]:
    pipeline, period = case.pipeline, wall_ns(case.pipeline)
    # With samples, all of a request is in rows, unless it took too little time for them.
    if pipeline.is_repeat or (pipeline.is_request and case.is_sampled):
        return
    other = case.pipeline.elapsed.stages["other"] - case.pipeline.elapsed.queue - case.pipeline.elapsed.delegated
    what = "Other outside the queue" if pipeline.queue_ns else "Other"
    remedy = "Time more of the code with @benchmark.timeit or INFER_BENCHMARK_TARGETS"
    remedy += "." if case.is_sampled else f", or {how_to_sample(case.run)}."
    if pipeline.steps and other - case.share(_own_ns(case)) >= _UNTIMED_SHARE:
        text = f"{what} is {other:.0%} of {END_TO_END} in {pipeline.name}: no timed step covers it. {remedy}"
        yield Finding("untimed", text, other, pipeline.entry and pipeline.entry.location)  # type: ignore[arg-type]
    elif not (pipeline.is_loop or case.is_sampled) and pipeline.iters >= _ENOUGH_ITERATIONS and period:
        roots = (root for shard in case.run.shards for top in shard.trees.values() for root in top.children)
        covered = sum(root.total_ns for root in roots if root.form != BATCH or root.location not in pipeline.batches)
        if (between := 1 - covered / period) >= _UNTIMED_SHARE:
            text = f"No timed call covers {between:.0%} of the time from the first iteration to the last. {remedy}"
            yield Finding("untimed", text, None, None)


def errors(case: Case) -> Iterator[Finding]:
    failed = [(root, node) for root in case.outermost for node in descend([root]) if node.errors]
    if case.pipeline.is_request:  # a handler raises to give a 404 too
        route = case.outermost[0]
        if route.errors:
            inside = listed(node.name for _, node in failed if node is not route)
            text = (
                f"{route.errors:,} of {route.calls:,} requests to {route.name} failed with a 5xx reply or an exception"
                f"{inside and f' (raised in {inside})'}, and are in the times."
            )
            yield Finding("errors", text, None, case.location(route))
    elif failed:
        names = listed(f"{node.name} ({node.errors:,} of {node.calls:,})" for _, node in failed)
        text = f"Calls that raised are in the times: {names}. Fix or filter the inputs to time successes alone."
        yield Finding("errors", text, None, case.location(failed[0][0]))


def _collecting_ns(case: Case, shard: Shard) -> int:
    """The evidence names only an operation. Of the pipelines that call it, it belongs to the one that does so most."""
    called = [child for top in shard.trees.values() for child in top.children]
    names = {root.name for root in case.outermost if all(c.calls <= root.calls for c in called if c.name == root.name)}
    return max((e.amount for e in shard.evidence if e.kind == evidence.GC_NS and e.operation in names), default=0)


def _own_ns(case: Case) -> float:
    """The time between a loop's timed calls in which samples found our own code."""
    own = 0.0
    ours = {site.stack for site in case.pipeline.sites.values()} if case.pipeline.is_loop else set()
    for whole in (shard.whole_run for shard in case.run.shards if shard.whole_run):
        for gap in whole.gaps:
            if all(site != NONE and whole.sites[site].stack in ours for site in gap.sites):
                in_ours = sum(seen.time_ns for seen in gap.seen if seen.stack and seen.stack[-1].function == OWN)
                own += gap.total_ns * in_ours / (sum(seen.time_ns for seen in gap.seen) or 1)
    return own


def _threads_used(case: Case, share: Share) -> tuple[int, str]:
    """By the runtime that ran the model. Without `auto` that is not known, and is taken to be torch if it is there."""
    names, process = {root.name for root in case.outermost}, share.shard.process
    seen = [(e.amount, e.subject) for e in share.shard.evidence if e.kind == evidence.THREADS and e.operation in names]
    return max(seen, default=(1 if case.run.auto or process.devices else process.threads.get("torch", 1), "torch"))


def _run_together(one: Share, other: Share) -> bool:
    ours, theirs = one.pipeline.roots[0], other.pipeline.roots[0]
    middle = (ours.started_ns + ours.ended_ns) // 2
    return one.shard.process.host == other.shard.process.host and theirs.started_ns <= middle <= theirs.ended_ns
