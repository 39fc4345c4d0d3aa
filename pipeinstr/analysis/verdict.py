"""The few sentences that a report ends with: what ran, its largest cost, and what to do next."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from pipeinstr.analysis.costs import OTHER, Cost, by_operation, costs_of, costs_of_setup
from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, EntryKind, Pipeline
from pipeinstr.analysis.entries.sampled_rows import FRAMEWORK
from pipeinstr.analysis.entries.whole_run import Wall, WholeRunView, busy_ns
from pipeinstr.analysis.service_verdict import of_a_full_server, queue_advice
from pipeinstr.analysis.wording import duration, percent
from pipeinstr.model.labels import INFERENCE, POOL_WAIT, STAGES
from pipeinstr.model.run import Run
from pipeinstr.model.stacks import TASK, THREAD

_WAITING = 0.5
_EXPLAINS_WAIT = 0.25
_START_UP_RATIO = 3  # start-up is the answer once it is this many times the work
_NOTHING_LEFT_OUT = 0.1  # of the run, for advice on a share to hold
_MUCH_OUTSIDE = 1 / 3  # of the work
_FULL_LOOP = 0.7
_VISIBLE, _SLIGHT = 0.005, 0.05
_MOSTLY_MODEL = 2 / 3
_WORTH_SAYING_NS = 20_000_000
_UNITS = {EntryKind.LOOP: ("pass", "passes"), EntryKind.REQUEST: ("request", "requests")}


class _TimeElsewhere(NamedTuple):
    """Time outside the main entry point."""

    name: str
    time_ns: float
    costs: list[Cost]

    @property
    def largest(self) -> str:
        return _takes(by_operation(self.costs)[0], "that")


def verdict(
    whole: WholeRunView, program: list[Cost], background: list[Cost], wall: Wall, sampler: str, is_misused: bool
) -> str:
    """`program` is the costs of the code outside all entry points. `is_misused`: a large finding is on the model."""
    main = whole.pipelines[0] if whole.pipelines else None
    if main is None or not main.end_to_end_ns:
        if program and not any(shard.is_lost for shard in whole.run.shards):
            return f"No model call was seen. {_takes(by_operation(program)[0], 'the time in your own code')}."
        return "Nothing was measured."
    costs = by_operation(costs_of(main))
    feeders = [] if main.is_request else background or program  # a server's workers feed nothing, and start up once
    finding = _largest(costs[0], main, feeders, bool(sampler))
    if sampler and (at_work := _on_a_full_event_loop(main)):
        costs = by_operation(at_work)
        finding = (
            f"They mostly wait for each other, since they keep the event loop busy for {duration(_period_ns(main))}: "
            f"{_takes(costs[0], 'that')}"
        )
    if costs[0].is_queue:
        advice = queue_advice(main, costs, whole)
    elif main.is_request or (sampler and (main.entry is not None or wall.other <= _NOTHING_LEFT_OUT * sum(wall))):
        advice = _advice(main, costs, is_misused)
    else:
        advice = _coverage(main, costs, wall, "" if sampler else how_to_sample(whole.run), is_misused)
    advice = _elsewhere(whole, program, wall, bool(sampler)) or advice
    full = of_a_full_server(whole, finding, costs[0])
    if full is not None and not (costs[0].is_queue and main.batches and full[0] == finding):
        finding, advice = full
    return f"{_headline(main)}. {finding}. {advice}."


def verdict_on_timed_calls(pipelines: list[Pipeline]) -> str:
    """Where nothing is known of the time around them, and so no advice is safe."""
    if not pipelines or not (main := pipelines[0]).end_to_end_ns:
        return "Nothing was measured."
    return f"{_headline(main)}. {_largest(by_operation(costs_of(main))[0], main, [], is_sampled=False)}."


def how_to_sample(run: Run) -> str:
    if not run.repeats:
        return "set INFER_BENCHMARK_SAMPLING=1"
    if run.auto:
        return "unset INFER_BENCHMARK_ITERS"
    return "unset INFER_BENCHMARK_ITERS and set INFER_BENCHMARK_SAMPLING=1"


def _headline(main: Pipeline) -> str:
    elapsed = main.elapsed
    shares = [f"{stage} {elapsed.stages[stage]:.0%}" for stage in STAGES]
    rest = {"queue": elapsed.queue, "other": elapsed.stages["other"] - elapsed.queue}
    shares += [f"{name} {share:.0%}" for name, share in rest.items() if share >= _VISIBLE]
    if is_side_by_side(main.roots):
        shares.append("side by side")
    one, many = _UNITS.get(main.kind, ("iteration", "iterations"))
    time = duration(main.end_to_end_ns / main.iters)
    count = f"1 {one}, {time}" if main.iters == 1 else f"{main.iters:,} {many}, {time} each"
    name = "The timed steps" if main.kind is EntryKind.STEPS else main.name
    return f"{name}: {count} ({', '.join(shares)})"


def _period_ns(main: Pipeline) -> int:
    """What a saving is a share of. Tasks take turns on one thread, so their times overlap and their work does not."""
    if main.parts and not (main.queues or main.batches) and all(site.where == TASK for site in main.sites.values()):
        return sum(busy_ns(part.roots) for _, part in main.parts) or main.end_to_end_ns
    return main.end_to_end_ns


def _on_a_full_event_loop(main: Pipeline) -> list[Cost]:
    """The costs without their waits, as shares of the time that passed. Empty unless its tasks fill that time."""
    period, costs = _period_ns(main), []
    if period >= main.end_to_end_ns:
        return []
    for cost in costs_of(main):
        if cost.operation != OTHER:
            ms = cost.busy_ms if cost.sampled else cost.ms
            share = ms * main.iters * NS_PER_MS / period
            costs.append(replace(cost, ms=ms, share=share, waiting=None if cost.sampled else cost.waiting))
    # More than all the time means that a timed call holds an `await`, and so is no measure of work.
    return costs if _FULL_LOOP <= sum(cost.share for cost in costs) <= 1.1 else []


def _largest(largest: Cost, main: Pipeline, beside: list[Cost], is_sampled: bool) -> str:
    if largest.operation == OTHER:
        why = "there are too few samples to say where" if is_sampled else "no timed step covers it"
        return f"Other is {percent(largest.share)} of it, and {why}"
    if largest.is_queue:
        where = "for a thread" if largest.operation == POOL_WAIT else f"in {largest.name_and_place}"
        return f"Waiting {where} takes {percent(largest.share)} of it"
    sentence = _takes(largest, "it")
    if largest.rows > 1:
        sentence += f", called from {largest.rows} places"
    if _is_waiting(largest):
        sentence += _what_it_waits_for(largest, main, beside)
    return sentence


def _what_it_waits_for(wait: Cost, main: Pipeline, beside: list[Cost]) -> str:
    """The rest of a sentence, or nothing if no code that ran beside the wait explains it."""
    busiest = max(beside, key=lambda cost: cost.busy_ms, default=None)
    if busiest is None or _is_waiting(busiest):
        return ""
    # Code that ran for a fraction of the wait does not explain it, nor does the main thread explain its own.
    busy_ms = sum(cost.busy_ms for cost in beside if cost.runner == busiest.runner)
    is_beside = busiest.runner is not None or all(site.where == THREAD for site in main.sites.values())
    if not is_beside or busy_ms < _EXPLAINS_WAIT * wait.share * busy_ns(main.roots) / NS_PER_MS:
        return ""
    if busiest.runner is None:
        who = "the main thread spends"
    elif busiest.is_in_workers:
        who = "the workers spend"
    else:
        who = f"{busiest.runner.name} spends"
    detail = f", {busiest.inside}" if busiest.inside else ""
    return f" while {who} {percent(busiest.share)} in {busiest.name_and_place}{detail}"


def _takes(cost: Cost, whole: str) -> str:
    sentence = f"{cost.name_and_place} takes {percent(cost.share)} of {whole}"
    if _is_waiting(cost):
        return f"{sentence}, waiting"
    return f"{sentence}, {cost.inside}" if cost.inside else sentence


def _is_waiting(cost: Cost) -> bool:
    return (cost.waiting or 0) >= _WAITING and cost.stage != INFERENCE and not cost.is_loading


def _advice(main: Pipeline, costs: list[Cost], is_misused: bool) -> str:
    """Only for a total that leaves no time out."""
    largest, summary = costs[0], main.summary_ns
    model = min(summary["Inference"] / _period_ns(main), 1)
    if largest.is_loading:
        return "Load it once, before the work begins"
    if largest.is_remote:
        return "That is the network and the server, so make fewer or smaller calls, or more at once"
    if main.is_request and largest.sampled and largest.operation == FRAMEWORK:
        return "Your own code is the smaller part, so only fewer requests or more workers would help"
    if largest.operation == OTHER:
        return "Run it for longer, or time more of its steps with @benchmark.timeit"
    if not main.staging.has_inference or is_side_by_side(main.roots):
        return "Work on that first"
    if largest.stage == INFERENCE and is_misused:
        return "Start with how the model is used, as the findings say"
    if largest.stage == INFERENCE and model >= _MOSTLY_MODEL:
        if model >= 1 - _VISIBLE:
            return "Work on the model"
        return f"Work on the model, since all the rest is {percent(1 - model)}"
    if main.queue_ns >= _SLIGHT * main.end_to_end_ns:
        return f"Work on that first, which may shorten the queue too ({percent(main.elapsed.queue)})"
    most = f"at most {percent(model)}" if model >= _VISIBLE else percent(model)
    saving = f"A faster model would save {most}"
    rest = next((cost for cost in costs if cost.stage != INFERENCE and cost.operation != OTHER), None)
    if largest.stage == INFERENCE and rest is not None:
        return f"{saving}, and next comes {rest.name_and_place} with {percent(rest.share)}"
    return saving


def _elsewhere(whole: WholeRunView, program: list[Cost], wall: Wall, is_sampled: bool) -> str:
    """What to say in place of advice on the main entry point, if much of the run lies outside it."""
    main, others = whole.pipelines[0], [other for other in whole.pipelines[1:] if not other.is_repeat]
    if main.is_request:  # a service starts once, and its main thread waits for as long as it runs
        program, wall = [], Wall()
    outside = _TimeElsewhere("your code outside it", sum(cost.ms for cost in program) * NS_PER_MS, program)
    setup_costs = [] if main.is_request else costs_of_setup(whole)
    setup = _TimeElsewhere("set-up", sum(cost.ms for cost in setup_costs) * NS_PER_MS, setup_costs)
    is_outside_longer = outside.time_ns > max(wall.work, _WORTH_SAYING_NS)
    also = (
        f"; your code outside it took longer too, {duration(outside.time_ns)}: {outside.largest}"
        if is_outside_longer
        else ""
    )

    if is_sampled and wall.imports + wall.loading > _START_UP_RATIO * (wall.work + outside.time_ns + setup.time_ns):
        parts = [f"{name} ({duration(time)})" for name, time in zip(wall._fields, wall[:2], strict=False) if time]
        return (
            f"But {' and '.join(parts)} took far longer than the work ({duration(wall.work)}), so keep the process "
            f"alive and give it more to do{also}"
        )
    largest = sorted(others, key=lambda other: -busy_ns(other.roots))[:1]
    entries = [
        _TimeElsewhere(o.name if o.entry else "timed calls outside it", busy_ns(o.roots), costs_of(o)) for o in largest
    ]
    other_time, main_ns = max((setup, *entries), key=lambda other_time: other_time.time_ns), busy_ns(main.roots)
    if is_outside_longer and outside.time_ns >= other_time.time_ns:
        return (
            f"But {outside.name} took longer, {duration(outside.time_ns)} against {duration(wall.work)}, so start "
            f"there: {outside.largest}"
        )
    if is_sampled and other_time.time_ns > max(main_ns, _WORTH_SAYING_NS):
        times = f"{duration(other_time.time_ns)} against {duration(main_ns)}"
        return f"But {other_time.name} took longer, {times}: {other_time.largest}{also}"
    # What ran at the same time as the entry points did not add to the run.
    if min(outside.time_ns, wall.other) > max(_MUCH_OUTSIDE * wall.work, _WORTH_SAYING_NS):
        return (
            f"Look at {outside.name} too, {duration(outside.time_ns)} against {duration(wall.work)}: {outside.largest}"
        )
    return ""


def _coverage(main: Pipeline, costs: list[Cost], wall: Wall, to_sample: str, is_misused: bool) -> str:
    """`to_sample` says how to turn sampling on, if it is off."""
    total = sum(wall)
    left_out = wall.other / total if total else 0
    covers = f"{percent(left_out)} of the run's {duration(total)} is outside "
    covers += "the loop" if main.is_loop else "any timed call"
    if left_out <= _NOTHING_LEFT_OUT and main.entry is not None:
        advice = f"Time more steps or {to_sample}" if costs[0].operation == OTHER else _advice(main, costs, is_misused)
        return f"{advice} ({covers})"
    covers = covers[0].upper() + covers[1:]
    return f"{covers}: {to_sample} to see where that goes" if to_sample else covers
