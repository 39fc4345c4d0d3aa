"""Ties the trials of `tune` to the entry points that their calls are in, and says what they come to."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

from pipeinstr.analysis.costs import Cost
from pipeinstr.analysis.entries.pipelines import EntryKind, Pipeline
from pipeinstr.analysis.wording import counted, times
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.roles import Form
from pipeinstr.model.run import MEASURED, Run, TreeKey
from pipeinstr.model.tree import Node, descend
from pipeinstr.model.trials import ALL_IN_USE, COMBINED, FAILED, FASTER, NO_GAIN, Trial

_PUBLIC_KEYS = (
    *("code", "operation", "location", "status", "reason", "gain", "gain_low", "gain_high"),
    *("outputs", "error", "labels_changed", "setup_s", "change", "parts", "summary", "calls"),
)
_REPLAYED = re.compile(r"[/\\](transformers|sentence_transformers|onnxruntime|sklearn|xgboost|lightgbm)[/\\]")
_OTHER_MODELS = re.compile(r"[/\\](keras|catboost|ctranslate2|openvino|spacy|rapidocr)[/\\]")
_COULD_HIDE_A_GAIN = 1.3  # the top of an interval
_REST_MATTERS = 1.2  # the call's gain over the entry point's


@dataclass
class PlacedCall:
    """The calls of one operation from one line."""

    pipeline: Pipeline
    nodes: list[Node]
    sites: set[tuple[str, int]]  # as in Pipeline.call_sites. None where it is inside a timed call
    time_ns: float
    share: float  # of the entry point

    @property
    def recurring_share(self) -> float:
        """Without the slowest call's excess over a usual one: a cold start or a collection outlasts any remedy."""
        once_ns = max(node.durations.high - (node.durations.percentile(50) or 0) for node in self.nodes)
        return self.share * max(1 - once_ns / (self.time_ns or 1), 0)


def place_call(run: Run, pipelines: list[Pipeline], operation: str, location: str) -> PlacedCall | None:
    """None if it is in no entry point, as a call that only warms the model up."""
    times_ns: dict[tuple[str, int], int] = {}
    here = set()
    for shard in run.shards:
        for number, site in enumerate(shard.whole_run.sites if shard.whole_run else ()):
            top = shard.trees.get(TreeKey(MEASURED, number), Node())
            if time_ns := sum(root.total_ns for root in top.children if root.name == operation):
                times_ns[shard.id, number] = time_ns
                if any(place.location == location for place in site.stack):
                    here.add((shard.id, number))

    for pipeline in pipelines:
        nodes = [node for node in descend(pipeline.roots) if node.name == operation and node not in pipeline.sampled]
        own_sites = pipeline.call_sites & times_ns.keys()
        if not nodes or not pipeline.end_to_end_ns or (here and pipeline.call_sites and not here & own_sites):
            continue
        part = 1.0
        if here & own_sites:  # the same model may be called from other lines of the loop too
            part = sum(times_ns[site] for site in here & own_sites) / sum(times_ns[site] for site in own_sites)
        share = min(part * pipeline.elapsed.of(dict.fromkeys(descend(nodes))), 1)
        return PlacedCall(pipeline, nodes, here & own_sites, part * sum(node.total_ns for node in nodes), share)
    return None


@dataclass
class TunedCall:
    """All the trials of one call."""

    operation: str
    location: str
    trials: list[Trial]
    placed: PlacedCall | None

    @property
    def best(self) -> Trial | None:
        """The set of remedies to recommend."""
        return next((trial for trial in self.trials if trial.code == COMBINED and trial.is_recommended), None)

    @property
    def measured(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.gain is not None and trial.code != COMBINED]

    @property
    def has_all_in_use(self) -> bool:
        return any(trial.reason == ALL_IN_USE for trial in self.trials)

    @property
    def whole(self) -> str:
        is_loop = self.placed is not None and self.placed.pipeline.kind is EntryKind.LOOP
        return "the loop" if is_loop else "the entry point"

    def holds(self, cost: Cost) -> bool:
        if self.placed is None or not any(node.name == cost.operation for node in descend(self.placed.nodes)):
            return False
        is_entry_point = self.placed.pipeline.entry in self.placed.nodes  # which a cost's path leaves out
        return is_entry_point or self.operation in cost.name.split(" > ")

    def overall(self, trial: Trial) -> float | None:
        return None if self.placed is None else trial.overall(self.placed.share)

    def gain_in_words(self, trial: Trial) -> str:
        if (overall := self.overall(trial)) is None:
            return f"{times(trial.gain or 1)} for the call"
        if (least := self._least_overall(trial)) is not None:
            return f"at least {times(least)} for {self.whole}"
        return f"{times(overall)} for {self.whole}"

    def _least_overall(self, trial: Trial) -> float | None:
        """Batches may also shorten the rest of each pass, which is not replayed. None if that would matter little."""
        if self.placed is None or "batch" not in (trial.code, *trial.parts):
            return None
        if (trial.gain or 0) <= _REST_MATTERS * (self.overall(trial) or 0):
            return None
        return replace(trial, gain=trial.gain_low or trial.gain).overall(self.placed.recurring_share)

    @property
    def result(self) -> str:
        """A sentence."""
        if (best := self.best) is not None:
            return f"Best without changing results: {self.gain_in_words(best)} ({best.summary})"
        if self.has_all_in_use:
            return f"This call is already tuned: {ALL_IN_USE}"
        if not self.measured:
            reasons = [trial.reason for trial in self.trials if trial.reason]
            # The first ones are those of single remedies that were ruled out before any trial.
            return f"No remedy could be measured: {reasons[-1] if reasons else 'none applies'}"
        if untried := sum(trial.is_cut_short for trial in self.trials):
            return f"No gain that keeps the results was found, but there was no time for {counted(untried, 'trial')}"
        if failed := sum(trial.status == FAILED for trial in self.trials):
            return f"No gain that keeps the results was found, but {counted(failed, 'trial')} failed"
        if any(trial.status == NO_GAIN and (trial.gain_high or 0) > _COULD_HIDE_A_GAIN for trial in self.measured):
            return "No gain that keeps the results was shown, but the timings were too uneven to rule one out"
        if any(trial.status == FASTER and not trial.changes_results for trial in self.measured):
            return "No gain can be recommended as it stands, but see what was faster"
        return "This call is already tuned: no remedy that keeps its results made it faster"

    def records(self) -> list[dict[str, Any]]:
        records = []
        for trial in self.trials:
            records.append({key: getattr(trial, key) for key in _PUBLIC_KEYS} | {"overall": self.overall(trial)})
        return records


def tuned_calls(run: Run, pipelines: list[Pipeline]) -> list[TunedCall]:
    """In the order in which they were tried, which is the largest first."""
    by_call: dict[tuple[str, str], list[Trial]] = {}
    for shard in run.shards:
        for trial in shard.trials:
            by_call.setdefault((trial.operation, trial.location), []).append(trial)
    return [TunedCall(*call, trials, place_call(run, pipelines, *call)) for call, trials in by_call.items()]


def can_be_replayed(cost: Cost, run: Run) -> bool:
    """Whether it is a model that `tune` could try remedies on, in a run that has no trials."""
    if cost.stage != INFERENCE or cost.sampled or cost.is_remote or not run.auto:
        return False
    if any(shard.trials or shard.probes.device for shard in run.shards):
        return False
    for shard in run.shards:
        nodes = [node for node in descend(shard.trees.values()) if node.name == cost.operation]
        if shard.process.is_worker or not any(node.form is Form.HOOK for node in nodes):
            continue
        # A torch module's row is placed at its `forward`, which may be in anyone's file.
        is_another_kind = _OTHER_MODELS.search(cost.defined_at) or cost.operation.startswith("jit(")
        return bool(_REPLAYED.search(cost.defined_at) or ("torch" in shard.process.versions and not is_another_kind))
    return False
