"""Small questions about an entry point that several outputs ask."""

from __future__ import annotations

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.model.histogram import Histogram


def has_timed_iterations(pipeline: Pipeline) -> bool:
    """If not, its latencies are those of one of its steps."""
    return pipeline.entry is not None and bool(pipeline.entry.iterations)


def batch_sizes(pipeline: Pipeline) -> Histogram | None:
    return None if pipeline.entry is None else pipeline.entry.sizes


def unit_of_work(pipeline: Pipeline) -> str:
    return "request" if pipeline.is_request else "iteration"
