"""Sentences that name each guess and each dropped sample, with its remedy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

from pipeinstr.analysis.entries.pipelines import NS_PER_MS, EntryKind, Pipeline
from pipeinstr.analysis.entries.unknown_models import target_for
from pipeinstr.analysis.wording import counted, listed
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.run import FIRED, Run, target_fates
from pipeinstr.model.stacks import MAIN
from pipeinstr.model.tree import MAX_PATHS, OVERFLOW_NAME, Node, descend

_COST_SHARE = 0.05
_UNSAMPLED_SHARE = 0.1
_MARK_INFERENCE = 'timeit_with_options(stage="inference")'


class NoteCode(Enum):
    """What a note is about, by which each output chooses those that it has room for."""

    FINDING = auto()
    MODEL = auto()  # which call is the model. That decides every stage
    STAGES = auto()  # any other guess in sorting the time into stages
    SAMPLING = auto()
    INCLUDED = auto()  # something is in the figures that might not be expected
    LOSS = auto()  # something went wrong, or is left out of the figures


class Note(NamedTuple):
    code: NoteCode
    text: str


def as_notes(code: NoteCode, texts: Iterable[str]) -> list[Note]:
    return [Note(code, text) for text in texts]


def how_to_sample(run: Run) -> str:
    if not run.repeats:
        return "set INFER_BENCHMARK_SAMPLING=1"
    if run.auto:
        return "unset INFER_BENCHMARK_ITERS"
    return "unset INFER_BENCHMARK_ITERS and set INFER_BENCHMARK_SAMPLING=1"


def model_notes(pipelines: list[Pipeline]) -> Iterator[str]:
    if guessed := [node.name for pipeline in pipelines for node in pipeline.staging.guessed]:
        yield (
            f"Nothing is labelled inference, so this was taken for it: {listed(guessed)}. "
            f"To choose yourself, use {_MARK_INFERENCE}."
        )
    for pipeline in pipelines:
        yield from _on_untimed_models(pipeline)
        if pipeline.kind is EntryKind.ONE_CALL and pipeline.sites:
            yield (
                f"{pipeline.name} is one call into a library, whose loops make no passes. To see its steps, name its "
                "package in INFER_BENCHMARK_OWN_CODE."
            )
    has_model = any(p.staging.has_inference for p in pipelines)  # then a route without one is no surprise
    without = (p for p in pipelines if p.steps and not (p.staging.has_inference or p.is_repeat))
    modelless = [p for p in without if not (has_model and p.is_request)]
    if names := [p.name for p in modelless if not p.unplaced]:
        yield (
            f"No inference operation was found in {listed(names)}, so unlabelled steps count as preprocessing. "
            f"Mark the model's call with {_MARK_INFERENCE} or add_inference_operations(name)."
        )
    if names := [p.name for p in modelless if p.unplaced]:
        yield (
            f"No inference operation was found in {listed(names)}, so its steps have no stage. "
            "If one is the model, name it with --target module:function=inference."
        )


def _on_untimed_models(pipeline: Pipeline) -> Iterator[str]:
    rows = [row for row in pipeline.sampled.values() if row.stage == INFERENCE]
    if rows:
        target = target_for(max(rows, key=lambda row: row.time_ns).pieces, _script_of(pipeline))
        how = (
            f"use --target {target}"
            if target
            else "call it from a function, and use --target module:function=inference"
        )
        totals = "" if pipeline.are_passes_counted else " The passes could not be counted, so the tables give totals."
        yield f"{listed(row.name for row in rows)} is taken for the model by its name.{totals} To time it, {how}."


def _script_of(pipeline: Pipeline) -> str | None:
    gaps = (gap for shard in pipeline.shards if shard.whole_run for gap in shard.whole_run.gaps if gap.where == MAIN)
    beginnings = (seen.stack[0] for gap in gaps for seen in gap.seen if seen.stack)
    return next((place.file for place in beginnings if place.is_yours and place.function == "<module>"), None)


def stage_notes(pipelines: list[Pipeline]) -> Iterator[str]:
    if pipelines and not any(pipeline.steps for pipeline in pipelines):
        yield (
            f"Nothing is timed inside {listed(pipeline.name for pipeline in pipelines)}, so all the time is Other. "
            f"Put @benchmark.timeit on the steps, and mark the model's call with {_MARK_INFERENCE}."
        )
    if names := [pipeline.name for pipeline in pipelines if pipeline.delegated_ns]:
        yield (
            f"The model of {listed(names)} runs in a worker process, so the request only waits for it. What the "
            "worker did meanwhile, from the queue to the reply, is an entry point of its own."
        )
    for pipeline in pipelines:
        if pipeline.entry is None:
            yield (
                f"There is no entry point around {listed(step.name for step in pipeline.steps)}, so the time between "
                "steps is not measured and Other is 0. Put @benchmark.timeit on the function that calls them, or "
                "name it in INFER_BENCHMARK_TARGETS."
            )
        model_calls = sum(node.calls for node, stage in pipeline.staging.stages.items() if stage == INFERENCE)
        if pipeline.entry is not None and pipeline.entry.is_stream and 0 < model_calls <= pipeline.iters / 2:
            yield (
                f"Each result of {pipeline.name} counts as an iteration, but only some run the model, so percentiles "
                "per iteration are uneven. Go by the time per instance."
            )
        if pipeline.setup:
            yield (
                f"Called once, so taken for set-up and listed apart: {listed(node.name for node in pipeline.setup)}. "
                "Give it a stage= to count it as a step."
            )


def sampling_notes(pipelines: list[Pipeline]) -> Iterator[str]:
    for pipeline in pipelines:
        samples = sum(piece.samples for row in pipeline.sampled.values() for piece in row.pieces)
        if samples:
            yield (
                f"The rows of {pipeline.name} that are marked (sampled) share out measured time by "
                f"{counted(samples, 'sample')}. To time one exactly, name it in INFER_BENCHMARK_TARGETS."
            )
        elif pipeline.untimed_ns >= _UNSAMPLED_SHARE * pipeline.end_to_end_ns > 0:
            yield f"There are too few samples to say where the Other of {pipeline.name} goes. Run it for longer."


def included_notes(run: Run, roots: list[Node]) -> Iterator[str]:
    nodes = list(descend(roots))
    if overlapping := [node.name for node in nodes if node.overlap_ns]:
        yield (
            f"Calls ran side by side inside {listed(overlapping)}, so the times sum to more than End-to-End. "
            "Subtract Overlap to get the time that passed. Shares are of that time, which such calls split."
        )
    yield from _cost_of_timing(run, nodes)


def loss_notes(run: Run, roots: list[Node], warmup: list[Node]) -> Iterator[str]:
    nodes = list(descend(roots))
    if warmup and all(root.role is Role.LOADING for root in roots):
        yield (
            "Only warm-up calls ran, so nothing was measured. "
            "Lower INFER_BENCHMARK_WARMUP, or set INFER_BENCHMARK_ITERS to repeat the call."
        )
    elif missing := {root.name for root in warmup} - {root.name for root in roots}:
        yield f"Ran only as warm-up: {listed(sorted(missing))}. Lower INFER_BENCHMARK_WARMUP to measure it."
    if run.warming_up:
        yield "All of this is warm-up. Call benchmark.stop_warmup() to start measuring."
    if late := [node for node in nodes if node.late_ns]:
        yield (
            f"{sum(node.late_ns for node in late) / NS_PER_MS:,.3f} ms of {listed(node.name for node in late)} came "
            "after the caller had ended, and is left out of the stage view. Wait for it inside the caller to count it."
        )
    if overflow := sum(node.calls for node in nodes if node.name == OVERFLOW_NAME):
        yield (
            f"Past {MAX_PATHS:,} call paths, {counted(overflow, 'call')} on new ones went into {OVERFLOW_NAME}, with "
            "all inside them. Use fixed names rather than one per request."
        )
    if running := sum(shard.running_counted for shard in run.shards):
        yield f"{counted(running, 'call')} still running counted up to now, and in no percentile. Report after the end."
    if running := sum(shard.running_left_out for shard in run.shards):
        yield f"{counted(running, 'call')} still running left out. Report again after the end to see all."
    for target, fate in target_fates(run.shards).items():
        if fate != FIRED:
            remedy = "" if ". " in fate else " Check its spelling, and that the program uses it."
            yield f"The target {target} recorded nothing: {fate}.{remedy}"
    for shard in run.shards:
        probes = shard.probes
        if probes.device and probes.device_timing == "off":
            yield (
                f"A {probes.device} device is in use but device timing is off, so its time lands wherever the program "
                "next waits for it. Unset INFER_BENCHMARK_DEVICE_TIMING."
            )
        if probes.unresolved:
            yield (
                f"{counted(probes.unresolved, 'call')} had not finished on the device, so that work is left out. "
                "Wait for the device before the report."
            )
        if probes.snapshot:
            yield f"To look at the memory snapshot, call pipeinstr.visualize_memory_profile on {probes.snapshot}"
        yield from shard.notes


def _cost_of_timing(run: Run, nodes: list[Node]) -> Iterator[str]:
    """An operation's time also holds the cost of every timed call, step and count inside it."""
    plain = max((shard.call_cost_ns for shard in run.shards), default=0)
    costs = {form: cost for shard in run.shards for form, cost in shard.form_costs_ns.items()}
    added: dict[Node, int] = {}
    for node in reversed(nodes):
        uses = ((node.form or Form.CALL, node.calls), (Form.RESUME, node.yields), (Form.COUNT, node.count_calls))
        added[node] = sum(costs.get(form.value, plain) * times for form, times in uses)
        added[node] += sum(added[child] for child in node.children)
    if short := [node for node in nodes if node.calls and added[node] > _COST_SHARE * node.total_ns]:
        names = listed(f"{node.name} (about {added[node] / node.calls / 1000:,.1f} us a call)" for node in short)
        yield f"Timing adds over {_COST_SHARE:.0%} to the time of {names}. Time fewer, longer operations there."
