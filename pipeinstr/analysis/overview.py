"""All that is worked out from a run, once, for every output to draw on."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from pipeinstr.analysis.costs import Cost, costs_of_background, costs_of_rows
from pipeinstr.analysis.entries.account import Account, Wall
from pipeinstr.analysis.entries.outermost import reported_operations
from pipeinstr.analysis.entries.pipelines import Pipeline, find_pipelines
from pipeinstr.analysis.findings import Case, Finding, find
from pipeinstr.analysis.notes import (
    Note,
    NoteCode,
    as_notes,
    included_notes,
    loss_notes,
    model_notes,
    sampling_notes,
    stage_notes,
)
from pipeinstr.analysis.operations import path_records
from pipeinstr.analysis.trials import TunedCall, tuned_calls
from pipeinstr.analysis.verdict import Verdict, verdict_without_entry_points
from pipeinstr.model.roles import Role
from pipeinstr.model.run import WARMUP, Run
from pipeinstr.model.tree import Node, descend

MAX_PIPELINES = 10  # that are searched for findings


class Overview:
    span = ""  # a sentence, if it is of only a part of the run

    def __init__(self, run: Run) -> None:
        self.run = run
        self.roots, self._selection_notes = reported_operations(run)  # the timed calls alone
        self._account = Account(run)
        self.pipelines, self.setup = self._account.pipelines, self._account.setup
        self._warmup_roots = run.tree(WARMUP).children
        self.sampler = next((s.whole_run.sampler for s in run.shards if s.whole_run and s.whole_run.sampler), "")

    @cached_property
    def warmup_pipelines(self) -> list[Pipeline]:
        return self._pipelines_of(self._warmup_roots)

    @cached_property
    def call_trees(self) -> list[Node]:
        """The outermost operations, with the one that `gather_pipeline` shows first."""
        is_setup = {node.id for node in self.setup if node.role is Role.LOADING}
        trees = [
            root
            for pipeline in self._pipelines_of([root for root in self.roots if root.id not in is_setup])
            for root in (*sorted(pipeline.roots, key=lambda root: -root.total_ns), *pipeline.setup)
        ]
        return trees + [root for root in self.roots if root.id in is_setup]

    @cached_property
    def findings(self) -> list[Finding]:
        """Largest first."""
        return find([Case(p, self.run, self.background, bool(self.sampler)) for p in self.pipelines[:MAX_PIPELINES]])

    @cached_property
    def tuned_calls(self) -> list[TunedCall]:
        return tuned_calls(self.run, self.pipelines)

    @cached_property
    def stages(self) -> dict[Node, str | None]:
        """Of the nodes in `pipelines`, and of those in `roots`, which are other objects for the same paths."""
        stages: dict[Node, str | None] = {}
        for pipeline in reversed(self.pipelines):
            stages |= pipeline.staging.stages | dict.fromkeys(pipeline.setup)
        by_id = {node.id: stage for node, stage in stages.items()}
        return {node: by_id.get(node.id, node.label) for node in descend(self.roots)} | stages

    @cached_property
    def program(self) -> list[Cost]:
        return costs_of_rows(self._account.program_rows())

    @cached_property
    def background(self) -> list[Cost]:
        return [cost for background in self._account.background for cost in costs_of_background(background)]

    @cached_property
    def wall(self) -> Wall:
        return self._account.wall()

    @cached_property
    def verdict(self) -> str:
        if self._verdict is None:
            return verdict_without_entry_points(self.program, self.background, any(s.is_lost for s in self.run.shards))
        return self._verdict.text

    @property
    def has_rows(self) -> bool:
        """Whether there is anything to show, if only samples."""
        return bool(self.pipelines or self.program or self.background)

    @property
    def is_largest_cost_elsewhere(self) -> bool:
        """Than in the main entry point."""
        return self._verdict is not None and self._verdict.is_about_elsewhere

    @cached_property
    def _verdict(self) -> Verdict | None:
        if not self.pipelines or not self.pipelines[0].end_to_end_ns:
            return None
        findings = find([Case(self.pipelines[0], self.run, self.background, bool(self.sampler))])
        return Verdict(self._account, self.program, self.background, self.wall, findings)

    def operations(self) -> list[dict[str, Any]]:
        return path_records(self.roots, self.stages)

    def trials(self) -> list[dict[str, Any]]:
        return [record for call in self.tuned_calls for record in call.records()]

    def notes(self, with_stages: bool = True) -> list[Note]:
        findings = [finding for finding in self.findings if with_stages or not finding.kind.needs_stages]
        notes = as_notes(NoteCode.FINDING, (finding.text for finding in findings))
        if with_stages:
            notes += as_notes(NoteCode.MODEL, model_notes(self.pipelines))
            notes += as_notes(NoteCode.STAGES, stage_notes(self.pipelines))
        if with_stages and self.sampler:
            notes += as_notes(NoteCode.SAMPLING, sampling_notes(self.pipelines[:3]))
        notes += as_notes(NoteCode.LOSS, self._selection_notes)
        notes += as_notes(NoteCode.INCLUDED, included_notes(self.run, self.roots))
        return list(dict.fromkeys([*notes, *self.losses()]))

    def losses(self) -> list[Note]:
        """The notes that no report leaves out: unmatched targets, failed hooks, fallbacks and lost data."""
        texts = [*self._selection_notes, *loss_notes(self.run, self.roots, self._warmup_roots)]
        return as_notes(NoteCode.LOSS, dict.fromkeys(texts))

    def _pipelines_of(self, roots: list[Node]) -> list[Pipeline]:
        return find_pipelines(roots, frozenset(self.run.inference_operations), self.run.batch_size)
