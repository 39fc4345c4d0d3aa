"""Chooses, from the run, the calls that are worth replaying and the remedies that could apply to each."""

from __future__ import annotations

from pipeinstr.analysis.entries.pipelines import EntryKind, Pipeline
from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.trials import PlacedCall, place_call
from pipeinstr.model.evidence import Backward, LoopOverInputs
from pipeinstr.model.run import Run
from pipeinstr.model.trials import ALL_IN_USE, COMBINED
from pipeinstr.tune.isolation import describe_error
from pipeinstr.tune.keeper import MODULE, KeptCall
from pipeinstr.tune.plan import Plan
from pipeinstr.tune.remedies import REMEDIES
from pipeinstr.tune.remedy import CPU, GPU
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip

_MAX_CALLS = 3
_LARGE = 0.1  # of its entry point, and of the largest call's time
_WAITS_FOR_INPUT = 0.1
_NS_PER_S = 1e9


def plans_for(kept: list[KeptCall], run: Run, budget_s: float) -> list[Plan]:
    """For the largest calls, the largest first."""
    pipelines = Overview(run).pipelines
    large: list[tuple[int, PlacedCall]] = []
    for number, call in enumerate(kept):
        placed = place_call(run, pipelines, call.operation, call.location)
        if placed is not None and placed.share >= _LARGE:
            large.append((number, placed))
    large.sort(key=lambda pair: -pair[1].time_ns)
    chosen = [pair for pair in large[:_MAX_CALLS] if pair[1].time_ns >= _LARGE * large[0][1].time_ns]

    plans = []
    for number, placed in chosen:
        plan = Plan(number, budget_s / len(chosen), run.started_ns)
        plan.total_s = placed.time_ns / _NS_PER_S
        plan.fastest_s = min(node.durations.low for node in placed.nodes) / _NS_PER_S
        plan.is_service = placed.pipeline.is_request or placed.pipeline.is_batch or _is_often_idle(placed.pipeline)
        plan.is_concurrent = placed.pipeline.peak_concurrency > 1
        plan.why_no_batches = _why_no_batches(run, placed)
        try:
            _refuse_if_unfit(kept[number], run)
        except Skip as skip:
            plan.skipped[COMBINED] = str(skip)
        # Choosing may read the tensors, which this forked copy cannot do on a GPU.
        if not plan.skipped and kept[number].gpu is None:
            choose_remedies(kept[number], plan)
        plans.append(plan)
    return plans


def choose_remedies(kept: KeptCall, plan: Plan) -> None:
    try:
        replay = Replay(kept, plan)
    except Skip as skip:
        plan.skipped[COMBINED] = str(skip)
        return
    device = CPU if kept.gpu is None else GPU
    for remedy in REMEDIES.values():
        try:
            if device in remedy.runs_on and remedy.settings(replay):
                plan.remedies.append(remedy.code)
        except Skip as skip:
            plan.skipped[remedy.code] = str(skip)
        except Exception as error:
            plan.skipped[remedy.code] = f"it is not known whether it applies, since {describe_error(error)}"
    plan.slow_remedies = [code for code in plan.remedies if REMEDIES[code].is_slow_to_set_up]
    if not plan.remedies and not plan.skipped:
        plan.skipped[COMBINED] = ALL_IN_USE


def _refuse_if_unfit(kept: KeptCall, run: Run) -> None:
    # If most calls could not be kept, the rest do not stand for them.
    if not kept.inputs or (kept.problem and len(kept.inputs) < min(kept.calls / 2, 8)):
        raise Skip(kept.problem or "none of its inputs were kept")
    trains = any(isinstance(piece, Backward) for shard in run.shards for piece in shard.evidence)
    if trains and kept.kind == MODULE and kept.modes is not None and kept.modes.has_gradients:
        raise Skip("the program computes gradients, and only inference is replayed")


def _why_no_batches(run: Run, placed: PlacedCall) -> str | None:
    """Why the inputs of several passes cannot be gathered into one call."""
    pipeline = placed.pipeline
    if pipeline.is_request or pipeline.is_batch:
        return "requests arrive one at a time"
    loops = []
    for shard in run.shards:
        for piece in shard.evidence:
            if isinstance(piece, LoopOverInputs) and (shard.id, piece.site) in placed.sites:
                loops.append(piece)
    if any(loop.feeds_back for loop in loops):
        return "each pass depends on the one before"
    if _is_often_idle(pipeline) or _waiting_share(pipeline) >= _WAITS_FOR_INPUT:
        return "the loop waits for its inputs, which arrive one at a time"
    if not loops or pipeline.kind is EntryKind.JOB:
        return "the source does not show a loop whose inputs are all at hand"
    return None


def _is_often_idle(pipeline: Pipeline) -> bool:
    return pipeline.idle_ns >= _WAITS_FOR_INPUT * pipeline.end_to_end_ns


def _waiting_share(pipeline: Pipeline) -> float:
    waited_ns = sum(
        row.time_ns * row.waiting for row in pipeline.sampled.values() if row.waiting and row.waiting >= 0.5
    )
    return waited_ns / pipeline.end_to_end_ns
