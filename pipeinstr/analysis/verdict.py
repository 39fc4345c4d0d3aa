"""The few sentences that a report ends with: what ran, its largest cost, and what to do next."""

from __future__ import annotations

from pipeinstr.analysis.costs import OTHER, Cost, by_operation
from pipeinstr.analysis.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.whole_run import Wall
from pipeinstr.model.labels import INFERENCE, STAGES
from pipeinstr.model.tree import UNKNOWN_LOCATION, portable

_WAITING = 0.5
_MAX_NAME = 60
_START_UP_RATIO = 3  # start-up is the answer once it is this many times the work
_NOTHING_LEFT_OUT = 0.1  # of the run, for advice on a share to hold
_SLOWER_OUTSIDE_NS = 20_000_000


def verdict(
    main: Pipeline | None, costs: list[Cost], program: list[Cost], background: list[Cost], wall: Wall, sampler: str
) -> str:
    """`costs` are the main entry point's, and `program` those of the code outside all entry points."""
    if main is None or not main.end_to_end_ns:
        if program:
            return f"No model call was seen. {_takes(by_operation(program)[0], 'the time in your own code')}."
        return "Nothing was measured."
    largest = by_operation(costs)[0]
    sentences = [_headline(main), _largest(largest, background or program, bool(sampler))]
    outside_ns = sum(cost.ms for cost in program) * NS_PER_MS
    if outside_ns > max(wall.work, _SLOWER_OUTSIDE_NS):
        sentences.append(
            f"But your code outside it took longer, {duration(outside_ns)} against {duration(wall.work)}, so start "
            f"there: {_takes(by_operation(program)[0], 'that')}"
        )
    elif sampler and wall.imports + wall.loading > _START_UP_RATIO * wall.work:
        sentences.append(
            f"But imports ({duration(wall.imports)}) and loading ({duration(wall.loading)}) took far longer than the "
            f"work ({duration(wall.work)}), so keep the process alive and give it more to do"
        )
    elif sampler and main.entry is not None:
        sentences.append(_advice(main, largest))
    else:
        sentences.append(_coverage(main, largest, wall))
    return " ".join(f"{sentence}." for sentence in sentences if sentence)


def duration(time_ns: float) -> str:
    value, unit = (time_ns / 1e9, "s") if time_ns >= 1e9 else (time_ns / NS_PER_MS, "ms")
    return f"{value:,.0f} {unit}" if value >= 99.95 else f"{value:.3g} {unit}"


def percent(share: float) -> str:
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _headline(main: Pipeline) -> str:
    summary, whole = main.summary_ns, main.end_to_end_ns
    shares = [f"{stage} {summary[stage.capitalize()] / whole:.0%}" for stage in STAGES]
    shares += [f"other {summary[OTHER] / whole:.0%}"] * (summary[OTHER] / whole >= 0.005)
    one, many = ("pass", "passes") if main.name.startswith("Loop at") and main.is_loop else ("iteration", "iterations")
    count = f"1 {one}" if main.iters == 1 else f"{main.iters:,} {many}"
    name = "The timed steps" if main.entry is None else main.name
    side_by_side = ", side by side" * ("Overlap" in summary)
    each = duration(whole / main.iters) + " each" * (main.iters > 1)
    return f"{name}: {count}, {each} ({', '.join(shares)}{side_by_side})"


def _largest(largest: Cost, beside: list[Cost], is_sampled: bool) -> str:
    if largest.operation == OTHER:
        why = "there are too few samples to say where" if is_sampled else "no timed step covers it"
        return f"Other is {percent(largest.share)} of it, and {why}"
    sentence = _takes(largest, "it")
    sentence += f", called from {largest.rows} places" * (largest.rows > 1)
    busiest = max(beside, key=lambda cost: cost.ms * (1 - (cost.waiting or 0)), default=None)
    if _is_waiting(largest) and busiest is not None and not _is_waiting(busiest):
        feeder = f"the {busiest.where or 'main thread'}".replace("the thread", "thread").replace("the task", "task")
        spend = "spend" if busiest.where == "workers" else "spends"
        detail = f", {busiest.inside}" if busiest.inside else ""
        sentence += f" while {feeder} {spend} {percent(busiest.share)} in {_named(busiest)}{detail}"
    return sentence


def _takes(cost: Cost, whole: str) -> str:
    detail = ", waiting" if _is_waiting(cost) else f", {cost.inside}" if cost.inside else ""
    return f"{_named(cost)} takes {percent(cost.share)} of {whole}{detail}"


def _named(cost: Cost) -> str:
    place = portable("", cost.location, None)[1]
    # A library's `forward` or `preprocess` says little without its caller.
    name = cost.name if cost.rows == 1 and not cost.sampled and len(cost.name) <= _MAX_NAME else cost.operation
    return name if place == UNKNOWN_LOCATION else f"{name} ({place})"


def _is_waiting(cost: Cost) -> bool:
    return (cost.waiting or 0) >= _WAITING and cost.stage != INFERENCE and not cost.is_loading


def _advice(main: Pipeline, largest: Cost) -> str:
    """Only for a total that leaves no time out."""
    summary = main.summary_ns
    model = summary["Inference"] / main.end_to_end_ns
    if largest.is_loading:
        return "Load it once, before the work begins"
    if largest.operation == OTHER:
        return "Run it for longer, or time more of its steps with @benchmark.timeit"
    if not main.staging.has_inference or "Overlap" in summary:
        return "Work on that first"
    if largest.stage == INFERENCE:
        return f"Work on the model, since all the rest is {percent(max(1 - model, 0))}"
    return f"A faster model would save {'at most ' * (model >= 0.005)}{percent(model)}"


def _coverage(main: Pipeline, largest: Cost, wall: Wall) -> str:
    total = sum(wall)
    left_out = (total - wall.work - wall.loading) / total if total else 0
    covers = f"{percent(left_out)} of the run's {duration(total)} is outside {'any' if not main.is_loop else 'the'}"
    covers += " loop" if main.is_loop else " timed call"
    if left_out <= _NOTHING_LEFT_OUT and main.entry is not None:
        return f"{_advice(main, largest)} ({covers})" if largest.operation != OTHER else f"Time more steps ({covers})"
    return f"{covers[0].upper()}{covers[1:]}: set INFER_BENCHMARK_SAMPLING=1 to see where that goes"
