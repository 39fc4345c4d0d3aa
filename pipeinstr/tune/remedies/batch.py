"""Gives the model several inputs at once."""

from __future__ import annotations

import math
from typing import NamedTuple

from pipeinstr.tune.keeper import ESTIMATOR
from pipeinstr.tune.libraries.lists import TakesLists
from pipeinstr.tune.remedy import CPU, GPU, Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip
from pipeinstr.tune.variant import Variant

_FEWEST_CALLS = 4
_SMALL_BATCH = 8
_FULL_ENOUGH = 1.1  # places in all batches, over the inputs


class Batching(NamedTuple):
    calls: int  # that are joined into one
    size: int  # of the model's batches


def settings(replay: Replay) -> list[Batching]:
    library, samples = replay.library, replay.samples
    rows = round(sum(map(library.rows, samples)) / len(samples))
    if isinstance(library, TakesLists) and (sizes := _other_batch_sizes(replay, library, rows)):
        return [Batching(1, size) for size in sizes]
    if rows >= library.is_batched_from or replay.kept.calls < _FEWEST_CALLS:
        return []
    if why_not := replay.plan.why_no_batches or library.why_not_joined(samples):
        raise Skip(why_not)
    if replay.plan.keeps_state:
        raise Skip("the model keeps state from call to call")
    if replay.source.loop_changes_model:
        raise Skip("the loop changes the model from pass to pass")
    if not replay.kept.is_direct:
        raise Skip("a library makes the call, and not your own loop")

    # A network's batch is as slow as its longest input, so none is repeated to fill one. An estimator's rows may be.
    most = replay.kept.calls if replay.kept.kind == ESTIMATOR else len(samples)
    wanted = {min(size // rows, most) for size in library.batch_sizes}
    counts = sorted({_evened(count, replay.kept.calls) for count in wanted if count > 1})
    # Where the library sorts each call's texts by length, the more that a call has the less is padded.
    if isinstance(library, TakesLists) and library.sorts_by_length:
        return [Batching(_evened(len(samples), replay.kept.calls), count * rows) for count in counts]
    return [Batching(count, count * rows) for count in counts]


def _evened(count: int, calls: int) -> int:
    """Full batches are measured, so the program's last one must not be far from full."""
    batches = math.ceil(calls / count)
    return count if batches * count <= _FULL_ENOUGH * calls else math.ceil(calls / batches)


def _other_batch_sizes(replay: Replay, library: TakesLists, rows: int) -> list[int]:
    """For calls that are given lists already, and so need only another `batch_size`."""
    now = min(library.batch_size(replay.samples[0]), rows)
    if rows < _SMALL_BATCH and now == rows:
        return []
    # In a part of a sorted list, the lengths lie further apart than in the whole, so small batches would look too good.
    if replay.is_cut and now >= _SMALL_BATCH and (library.sorts_by_length or now == rows):
        return []
    sizes = {min(size, rows) for size in (1, *library.batch_sizes)}
    return sorted(size for size in sizes if size != now and (size > now or now >= _SMALL_BATCH))


def apply(variant: Variant, batching: Batching) -> Variant:
    library, change, keywords = variant.replay.library, variant.change, variant.keywords
    if batching.calls > 1:
        change = library.joined_change(change, variant.replay.samples, batching.calls)
    if isinstance(library, TakesLists):
        change = library.allow_batches(variant.model, change).with_keywords(batch_size=str(batching.size))
        keywords = keywords | {"batch_size": batching.size}
    return variant.but(f"batches of {batching.size}", calls_joined=batching.calls, keywords=keywords, change=change)


REMEDY = Remedy("batch", settings, apply, depends_on_others=True, runs_on=(CPU, GPU))
