"""All that is worked out from a run, once, for every output to draw on."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from pipeinstr.analysis.findings import findings
from pipeinstr.analysis.notes import recording_notes, stage_notes
from pipeinstr.analysis.operations import path_records
from pipeinstr.analysis.outermost import reported_operations
from pipeinstr.analysis.pipelines import Pipeline, find_pipelines
from pipeinstr.analysis.processes import straggler_notes
from pipeinstr.model.run import WARMUP, Run
from pipeinstr.model.tree import Node


class Overview:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.roots, self._selection_notes = reported_operations(run)
        self.pipelines = self._pipelines_of(self.roots)
        self._warmup_roots = run.tree(WARMUP).children

    @cached_property
    def warmup_pipelines(self) -> list[Pipeline]:
        return self._pipelines_of(self._warmup_roots)

    @cached_property
    def call_trees(self) -> list[Node]:
        """The outermost operations, with the one that `gather_pipeline` shows first."""
        return [
            root
            for pipeline in self.pipelines
            for root in (*sorted(pipeline.roots, key=lambda root: -root.total_ns), *pipeline.setup)
        ]

    @cached_property
    def findings(self) -> list[str]:
        return [finding for pipeline in self.pipelines[:3] for finding in findings(pipeline, self.run)]

    @cached_property
    def stages(self) -> dict[Node, str | None]:
        stages: dict[Node, str | None] = {}
        for pipeline in self.pipelines:
            stages |= pipeline.staging.stages | dict.fromkeys(pipeline.setup)
        return stages

    def operations(self) -> list[dict[str, Any]]:
        return path_records(self.roots, self.stages)

    def notes(self, with_stages: bool = True) -> list[str]:
        notes = [*self.findings, *stage_notes(self.pipelines)] if with_stages else []
        notes += [*self._selection_notes, *recording_notes(self.run, self.roots, self._warmup_roots)]
        notes += [note for pipeline in self.pipelines[:10] for note in straggler_notes(pipeline, self.run)]
        return list(dict.fromkeys(notes))

    def _pipelines_of(self, roots: list[Node]) -> list[Pipeline]:
        return find_pipelines(roots, frozenset(self.run.inference_operations), self.run.batch_size)
