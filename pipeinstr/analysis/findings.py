"""Why a pipeline is slow: each finding has its measured size and a remedy."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.iterations import extremes
from pipeinstr.analysis.pipelines import END_TO_END, NS_PER_MS, Pipeline
from pipeinstr.analysis.processes import Share, shares_of
from pipeinstr.model.labels import EMPTY_SLOTS, PADDED_TOKENS, REAL_TOKENS
from pipeinstr.model.run import Run
from pipeinstr.model.tree import descend

# What it takes for each to be worth a sentence.
_PADDING_SHARE = 0.1
_EMPTY_SHARE = 0.25
_COLD_RATIO = 2
_OTHER_SHARE = 0.15
_MODEL_SHARE, _MODEL_SHARE_UNDER_AUTO = 1 / 3, 0.995


def findings(pipeline: Pipeline, run: Run) -> Iterator[str]:
    if pipeline.end_to_end_ns:
        yield from _padding(pipeline)
        yield from _small_batches(pipeline)
        yield from _cold_call(pipeline)
        yield from _large_other(pipeline)
        yield from _most_a_model_could_gain(pipeline, run)
        yield from _too_many_threads(pipeline, run)


def _padding(pipeline: Pipeline) -> Iterator[str]:
    # A tokenizer and the model that it feeds may both have counted the same tokens.
    node = max(descend(pipeline.roots), key=lambda node: node.counters.get(PADDED_TOKENS, 0))
    real, padded = node.counters.get(REAL_TOKENS, 0), node.counters.get(PADDED_TOKENS, 0)
    if 0 < real <= (1 - _PADDING_SHARE) * padded:
        yield (
            f"{1 - real / padded:.0%} of the tokens in {pipeline.name} are padding ({padded - real:,} of {padded:,}), "
            "and the model computes on them all. Sort the inputs by length, or use smaller batches."
        )


def _small_batches(pipeline: Pipeline) -> Iterator[str]:
    for node in descend(pipeline.roots):
        slots = node.items + node.counters.get(EMPTY_SLOTS, 0)
        if node.calls and slots > 0 and node.items <= (1 - _EMPTY_SHARE) * slots:
            yield (
                f"Batches in {pipeline.name} hold {node.items / node.calls:.1f} inputs on average, and "
                f"{1 - node.items / slots:.0%} of the slots that batch_size asks for are empty. "
                "Pass more inputs at once."
            )


def _cold_call(pipeline: Pipeline) -> Iterator[str]:
    found = extremes(pipeline)
    if found is not None and found.cold is not None and found.median.duration_ns:
        cold, median = found.cold.duration_ns, found.median.duration_ns
        # Past the slowest of the rest too, or it is only a large input.
        if cold >= _COLD_RATIO * median and cold > found.slowest.duration_ns and cold - median >= NS_PER_MS:
            yield (
                f"The cold first call of {pipeline.name} took {cold / NS_PER_MS:,.1f} ms, {cold / median:.1f} times "
                "the median, and is in the averages. Set INFER_BENCHMARK_WARMUP=1 to leave it out."
            )


def _large_other(pipeline: Pipeline) -> Iterator[str]:
    other = pipeline.summary_ns["Other"] / pipeline.end_to_end_ns
    if pipeline.steps and other >= _OTHER_SHARE:
        yield (
            f"Other is {other:.0%} of {END_TO_END} in {pipeline.name}: no timed step covers it. "
            "Time more of the code with @benchmark.timeit or INFER_BENCHMARK_TARGETS."
        )


def _most_a_model_could_gain(pipeline: Pipeline, run: Run) -> Iterator[str]:
    summary = pipeline.summary_ns
    share = summary["Inference"] / pipeline.end_to_end_ns
    if 0 < share < (_MODEL_SHARE_UNDER_AUTO if run.auto else _MODEL_SHARE) and "Overlap" not in summary:
        largest = max(("Inference", "Preprocessing", "Postprocessing", "Other"), key=summary.__getitem__)
        yield (
            f"Inference is {share:.0%} of {END_TO_END}, so a faster model could make {pipeline.name} at most "
            f"{1 / (1 - share):.1f} times as fast. Work on {largest if largest == 'Other' else largest.lower()} first."
        )


def _too_many_threads(pipeline: Pipeline, run: Run) -> Iterator[str]:
    if not pipeline.staging.has_inference:
        return
    shares = [share for share in shares_of(pipeline, run) if share.shard.processes == 1]
    for share in shares:
        process = share.shard.process
        peers = [other.shard.process for other in shares if _run_together(share, other)] or [process]
        threads = [peer.threads.get("torch") or peer.threads.get("OMP_NUM_THREADS", 1) for peer in peers]
        if 0 < process.cores < sum(threads) and max(threads) > 1 and not process.devices:
            where = f" in {len(peers)} processes" if len(peers) > 1 else ""
            yield (
                f"{sum(threads)} compute threads{where} share {process.cores} cores, and slow each other down. "
                f"Set OMP_NUM_THREADS or torch.set_num_threads to {max(process.cores // len(peers), 1)}."
            )
            return


def _run_together(one: Share, other: Share) -> bool:
    ours, theirs = one.pipeline.roots[0], other.pipeline.roots[0]
    middle = (ours.started_ns + ours.ended_ns) // 2
    return one.shard.process.host == other.shard.process.host and theirs.started_ns <= middle <= theirs.ended_ns
