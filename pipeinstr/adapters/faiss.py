"""FAISS: a search is a step. It runs no model, so its stage comes from its position."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.batch_sizes import first_argument, rows_given
from pipeinstr.adapters.nested_models import is_training
from pipeinstr.adapters.predictions import named_by_instance
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.hooks.timed_calls import Timing, timed_when_needed
from pipeinstr.hooks.untimed_calls import choosing
from pipeinstr.instrument.wrappers import Function
from pipeinstr.record.recorder import Recorder

_SEARCHES = (
    "Index.search",
    "Index.range_search",
    "Index.search_and_reconstruct",
    "IndexBinary.search",
    "IndexBinary.range_search",
)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    # The classes are named through the package, since their module depends on the processor.
    return [_search(f"faiss:{method}") for method in _SEARCHES]


def _search(target: str) -> Patch:
    timing = Timing(target, name=named_by_instance(target), items=_queries)

    def wrap(function: Function, placement: Placement) -> Function:
        with_row = timed_when_needed(placement.recorder, timing, function, placement.method)
        return choosing(function, placement, lambda *_: None if is_training() else with_row())

    return Patch(target, wrap)


def _queries(index: Any, /, *args: Any, **kwargs: Any) -> int:
    return rows_given(index, first_argument(args, kwargs, "x"))
