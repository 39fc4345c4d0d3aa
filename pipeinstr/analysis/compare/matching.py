"""Finds the same entry point in every launch of two sides, though its code may have moved or been renamed."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from pipeinstr.analysis.entries.pipelines import EntryKind, Pipeline
from pipeinstr.analysis.overview import Overview
from pipeinstr.model.labels import HANDLER, REQUEST
from pipeinstr.model.run import Run
from pipeinstr.model.tree import UNKNOWN_LOCATION, Node, descend, merge_trees

Key = tuple[bool, str, int]  # whether it is a loop; its name, or that of its model's step; its place among namesakes


@dataclass
class Launch:
    run: Run

    @cached_property
    def whole(self) -> dict[Key, Pipeline]:
        """The main one first."""
        return _by_key(Overview(self.run).pipelines)

    @cached_property
    def timed_calls(self) -> dict[Key, Pipeline]:
        """As they would be without `auto`'s loops, samples and requests."""
        shards = [
            replace(shard, whole_run=None, trees={key: _without_requests(top) for key, top in shard.trees.items()})
            for shard in self.run.shards
        ]
        return _by_key(Overview(replace(self.run, shards=shards)).pipelines) or self.whole


class Match(NamedTuple):
    base: list[Pipeline]
    new: list[Pipeline]
    is_main: bool

    @property
    def name(self) -> str:
        names = self.base[0].name, self.new[0].name
        return names[0] if names[0] == names[1] else "{}, now {}".format(*names)

    @property
    def skips_model(self) -> bool:
        """Whether a request has stopped reaching its model. A 404 or a 422 is quick, and is not counted as an error."""
        had_model = all(pipeline.is_request and pipeline.staging.has_inference for pipeline in self.base)
        return had_model and not any(pipeline.staging.has_inference for pipeline in self.new)


class Matching(NamedTuple):
    matches: list[Match]  # the main ones first
    removed: list[str]
    added: list[str]


def match(base: Sequence[Launch], new: Sequence[Launch], in_pairs: bool) -> Matching:
    # If one side knows only its timed calls, it would look faster for it.
    is_whole = all(any(shard.whole_run for shard in launch.run.shards) for launch in (*base, *new))
    sides = [[launch.whole if is_whole else launch.timed_calls for launch in side] for side in (base, new)]
    keys_in_base = _keys_in_base(*map(_all_of, sides))
    sides[1] = [{keys_in_base[key]: pipeline for key, pipeline in launch.items()} for launch in sides[1]]
    before, after = map(_all_of, sides)
    main, new_main = (Counter(next(iter(launch)) for launch in side).most_common(1)[0][0] for side in sides)
    # A main one that the other side lacks was renamed: to what only that side has, or else to that side's main one.
    gone, fresh = [key for key in before if key not in after], [key for key in after if key not in before]
    mains = {
        (main, main if main in after else new_main if new_main in fresh else next(iter(fresh), new_main)): None,
        (new_main if new_main in before else main if main in gone else next(iter(gone), main), new_main): None,
    }
    pairs = mains | {(key, key): None for key in before if key in after}
    matches = []
    for keys in pairs:
        found = [[launch.get(key) for launch in side] for key, side in zip(keys, sides, strict=True)]
        if in_pairs:
            found = [
                [p for p, other in zip(side, found[1 - at], strict=True) if other] for at, side in enumerate(found)
            ]
        olds, news = ([pipeline for pipeline in side if pipeline] for side in found)
        if olds and news:
            matches.append(Match(olds, news, keys in mains))
    if not (matches and matches[0].is_main):  # the launches of one side disagree on what there is
        olds, news = ([next(iter(launch.values())) for launch in side] for side in sides)
        matches.insert(0, Match(olds, news, True))
    removed = [before[key].name for key in gone if all(key != old for old, _ in mains)]
    return Matching(matches, removed, [after[key].name for key in fresh if all(key != now for _, now in mains)])


def _all_of(side: list[dict[Key, Pipeline]]) -> dict[Key, Pipeline]:
    return {key: pipeline for launch in side for key, pipeline in launch.items()}


def _keys_in_base(before: dict[Key, Pipeline], after: dict[Key, Pipeline]) -> dict[Key, Key]:
    """For each key of the new side. Namesakes pair up by likeness, since a new warm-up loop shifts their places."""
    if all(key[2] == 0 for key in (*before, *after)):
        return {key: key for key in after}

    def unlikeness(pair: tuple[Key, Key]) -> tuple[float, int]:
        old, new = before[pair[0]], after[pair[1]]
        steps = [{node.name for node in descend(p.steps) if node not in p.sampled} for p in (old, new)]
        sizes = abs(math.log(old.instances / new.instances)) + abs(math.log(old.batch_size / new.batch_size))
        return round(len(steps[0] ^ steps[1]) + sizes, 1), abs(pair[0][2] - pair[1][2])

    keys: dict[Key, Key] = {}
    for old, new in sorted(((old, new) for old in before for new in after if old[:2] == new[:2]), key=unlikeness):
        if new not in keys and old not in keys.values():
            keys[new] = old
    return {key: keys.get(key, (*key[:2], -1 - key[2])) for key in after}


def _by_key(pipelines: list[Pipeline]) -> dict[Key, Pipeline]:
    """A loop's own name holds its line, so it goes by what it runs."""

    def name_of(pipeline: Pipeline) -> tuple[bool, str]:
        is_loop = pipeline.kind is EntryKind.LOOP
        return is_loop, pipeline.pacer.name if is_loop else pipeline.name

    seen: Counter[tuple[bool, str]] = Counter()
    keys = {}
    for pipeline in sorted(pipelines, key=_place):
        keys[pipeline] = (*name_of(pipeline), seen[name_of(pipeline)])
        seen[name_of(pipeline)] += 1
    return {keys[pipeline]: pipeline for pipeline in pipelines}


def _place(pipeline: Pipeline) -> tuple[str, int]:
    file, _, line = pipeline.roots[0].location.rpartition(":")
    return file, int(line) if line.isdecimal() else 0


def _without_requests(top: Node) -> Node:
    if all(root.form != REQUEST for root in top.children):
        return top
    roots = (found for root in top.children for found in (_calls_in(root) if root.form == REQUEST else [root]))
    return merge_trees(Node(children=[root]) for root in roots)


def _calls_in(request: Node) -> Iterator[Node]:
    """The calls that would be outermost. A request's own steps have no place in the source."""
    for node in request.children:
        if node.form == HANDLER or node.location == UNKNOWN_LOCATION:
            yield from _calls_in(node)
        else:
            yield replace(node, iters=node.calls, iterations=node.durations)
