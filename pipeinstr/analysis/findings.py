"""Why a pipeline is slow: each finding has its measured size and a remedy."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.iterations import extremes
from pipeinstr.analysis.pipelines import END_TO_END, NS_PER_MS, Pipeline
from pipeinstr.analysis.processes import Share, shares_of
from pipeinstr.model.labels import EMPTY_SLOTS, PADDED_TOKENS, REAL_TOKENS
from pipeinstr.model.run import Run
from pipeinstr.model.tree import descend

Finding = tuple[float, str]  # about how much of End-to-End it concerns, and its text

# What it takes for each to be worth a sentence.
_PADDING_SHARE = 0.1
_EMPTY_SHARE = 0.25
_COLD_RATIO = 2
_OTHER_SHARE = 0.15


def findings(pipeline: Pipeline, run: Run) -> Iterator[Finding]:
    if pipeline.end_to_end_ns:
        yield from _padding(pipeline)
        yield from _small_batches(pipeline)
        yield from _cold_call(pipeline)
        yield from _large_other(pipeline)
        yield from _too_many_threads(pipeline, run)


def _padding(pipeline: Pipeline) -> Iterator[Finding]:
    # A tokenizer and the model that it feeds may both have counted the same tokens.
    node = max(descend(pipeline.roots), key=lambda node: node.counters.get(PADDED_TOKENS, 0))
    real, padded = node.counters.get(REAL_TOKENS, 0), node.counters.get(PADDED_TOKENS, 0)
    if 0 < real <= (1 - _PADDING_SHARE) * padded:
        text = (
            f"{1 - real / padded:.0%} of the tokens in {pipeline.name} are padding ({padded - real:,} of {padded:,}), "
            "and the model computes on them all. Sort the inputs by length, or use smaller batches."
        )
        yield 1 - real / padded, text


def _small_batches(pipeline: Pipeline) -> Iterator[Finding]:
    for node in descend(pipeline.roots):
        slots = node.items + node.counters.get(EMPTY_SLOTS, 0)
        if node.calls and slots > 0 and node.items <= (1 - _EMPTY_SHARE) * slots:
            text = (
                f"Batches in {pipeline.name} hold {node.items / node.calls:.1f} inputs on average, and "
                f"{1 - node.items / slots:.0%} of the slots that batch_size asks for are empty. "
                "Pass more inputs at once."
            )
            yield 1 - node.items / slots, text


def _cold_call(pipeline: Pipeline) -> Iterator[Finding]:
    found = extremes(pipeline)
    if found is not None and found.cold is not None and found.median.duration_ns:
        cold, median = found.cold.duration_ns, found.median.duration_ns
        # Past the slowest of the rest too, or it is only a large input.
        if cold >= _COLD_RATIO * median and cold > found.slowest.duration_ns and cold - median >= NS_PER_MS:
            text = (
                f"The cold first call of {pipeline.pacer.name} took {cold / NS_PER_MS:,.1f} ms, "
                f"{cold / median:.1f} times the median, and is in the averages. "
                "Set INFER_BENCHMARK_WARMUP=1 to leave it out."
            )
            yield (cold - median) / pipeline.end_to_end_ns, text


def _large_other(pipeline: Pipeline) -> Iterator[Finding]:
    other = pipeline.summary_ns["Other"] / pipeline.end_to_end_ns
    if pipeline.steps and not pipeline.is_loop and other >= _OTHER_SHARE:
        text = (
            f"Other is {other:.0%} of {END_TO_END} in {pipeline.name}: no timed step covers it. "
            "Time more of the code with @benchmark.timeit or INFER_BENCHMARK_TARGETS."
        )
        yield other, text


def _too_many_threads(pipeline: Pipeline, run: Run) -> Iterator[Finding]:
    if not pipeline.staging.has_inference:
        return
    shares = [share for share in shares_of(pipeline, run) if share.shard.processes == 1]
    for share in shares:
        process = share.shard.process
        peers = [other.shard.process for other in shares if _run_together(share, other)] or [process]
        threads = [peer.threads.get("torch") or peer.threads.get("OMP_NUM_THREADS", 1) for peer in peers]
        if 0 < process.cores < sum(threads) and max(threads) > 1 and not process.devices:
            where = f" in {len(peers)} processes" if len(peers) > 1 else ""
            text = (
                f"{sum(threads)} compute threads{where} share {process.cores} cores, and slow each other down. "
                f"Set OMP_NUM_THREADS or torch.set_num_threads to {max(process.cores // len(peers), 1)}."
            )
            yield 1 - process.cores / sum(threads), text
            return


def _run_together(one: Share, other: Share) -> bool:
    ours, theirs = one.pipeline.roots[0], other.pipeline.roots[0]
    middle = (ours.started_ns + ours.ended_ns) // 2
    return one.shard.process.host == other.shard.process.host and theirs.started_ns <= middle <= theirs.ended_ns
