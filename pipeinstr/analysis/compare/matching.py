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
from pipeinstr.model.roles import Role
from pipeinstr.model.run import Run
from pipeinstr.model.tree import UNKNOWN_LOCATION, Node, descend, merge_trees


class Key(NamedTuple):
    """What an entry point is known by in any launch."""

    is_loop: bool
    name: str  # a loop's own holds its line, so it goes by that of its model's step
    number: int = 0  # among its namesakes, in the order of the source

    def is_namesake_of(self, other: Key) -> bool:
        return (self.is_loop, self.name) == (other.is_loop, other.name)


Entries = dict[Key, Pipeline]  # of one launch, the main one first


@dataclass
class Launch:
    run: Run
    printed: Sequence[int] | None = None  # the hashes of its standard output's lines, if `ab` made it

    @cached_property
    def overview(self) -> Overview:
        return Overview(self.run)

    @cached_property
    def whole(self) -> Entries:
        return _by_key(self.overview.pipelines)

    @cached_property
    def timed_calls(self) -> Entries:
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
    matches: list[Match]  # the main ones first. There are none if some launch has no entry point
    removed: list[str]
    added: list[str]


def match(base: Sequence[Launch], new: Sequence[Launch], in_pairs: bool) -> Matching:
    # If one side knows only its timed calls, it would look faster for it.
    if all(any(shard.whole_run for shard in launch.run.shards) for launch in (*base, *new)):
        olds, news = [launch.whole for launch in base], [launch.whole for launch in new]
    else:
        olds, news = [launch.timed_calls for launch in base], [launch.timed_calls for launch in new]
    if not all((*olds, *news)):
        before, after = _all_of(olds), _all_of(news)
        return Matching([], [] if after else _names_of(before), [] if before else _names_of(after))
    keys_in_base = _keys_in_base(_all_of(olds), _all_of(news))
    news = [{keys_in_base[key]: pipeline for key, pipeline in launch.items()} for launch in news]
    before, after = _all_of(olds), _all_of(news)
    old_main, new_main = _usual_main(olds), _usual_main(news)
    gone = [key for key in before if key not in after]
    fresh = [key for key in after if key not in before]
    mains = [
        (old_main, old_main if old_main in after else _renamed_to(fresh, new_main)),
        (new_main if new_main in before else _renamed_to(gone, old_main), new_main),
    ]
    matches = []
    for old_key, new_key in dict.fromkeys([*mains, *((key, key) for key in before if key in after)]):
        found_before, found_after = _in_each_launch(olds, old_key, news, new_key, in_pairs)
        if found_before and found_after:
            matches.append(Match(found_before, found_after, (old_key, new_key) in mains))
    if not (matches and matches[0].is_main):  # the launches of one side disagree on what there is
        matches.insert(0, Match(_mains_of(olds), _mains_of(news), is_main=True))
    removed = [before[key].name for key in gone if all(key != old_key for old_key, _ in mains)]
    added = [after[key].name for key in fresh if all(key != new_key for _, new_key in mains)]
    return Matching(matches, removed, added)


def _all_of(side: list[Entries]) -> Entries:
    return {key: pipeline for launch in side for key, pipeline in launch.items()}


def _names_of(entries: Entries) -> list[str]:
    return [pipeline.name for pipeline in entries.values()]


def _usual_main(side: list[Entries]) -> Key:
    return Counter(next(iter(launch)) for launch in side).most_common(1)[0][0]


def _mains_of(side: list[Entries]) -> list[Pipeline]:
    return [next(iter(launch.values())) for launch in side]


def _renamed_to(only_there: list[Key], main_there: Key) -> Key:
    """A main one that the other side lacks was renamed: to what only that side has, or else to that side's main one."""
    if only_there and main_there not in only_there:
        return only_there[0]
    return main_there


def _in_each_launch(
    olds: list[Entries], old_key: Key, news: list[Entries], new_key: Key, in_pairs: bool
) -> tuple[list[Pipeline], list[Pipeline]]:
    """A pair counts only if both of its launches have the entry point."""
    if in_pairs:
        pairs = [(old, new) for old, new in zip(olds, news, strict=True) if old_key in old and new_key in new]
        olds, news = [old for old, _ in pairs], [new for _, new in pairs]
    return [old[old_key] for old in olds if old_key in old], [new[new_key] for new in news if new_key in new]


def _keys_in_base(before: Entries, after: Entries) -> dict[Key, Key]:
    """For each key of the new side. Namesakes pair up by likeness, since a new warm-up loop shifts their places."""
    if all(key.number == 0 for key in (*before, *after)):
        return {key: key for key in after}

    def unlikeness(pair: tuple[Key, Key]) -> tuple[float, int]:
        old, new = before[pair[0]], after[pair[1]]
        steps = len(_timed_names(old) ^ _timed_names(new))
        sizes = abs(math.log(old.instances / new.instances)) + abs(math.log(old.batch_size / new.batch_size))
        return round(steps + sizes, 1), abs(pair[0].number - pair[1].number)

    namesakes = [(old, new) for old in before for new in after if old.is_namesake_of(new)]
    keys: dict[Key, Key] = {}
    for old, new in sorted(namesakes, key=unlikeness):
        if new not in keys and old not in keys.values():
            keys[new] = old
    # A negative number matches nothing in the base.
    return {key: keys.get(key, key._replace(number=-1 - key.number)) for key in after}


def _timed_names(pipeline: Pipeline) -> set[str]:
    return {node.name for node in descend(pipeline.steps) if node not in pipeline.sampled}


def _by_key(pipelines: list[Pipeline]) -> Entries:
    namesakes: Counter[Key] = Counter()
    keys = {}
    for pipeline in sorted(pipelines, key=_place):
        is_loop = pipeline.kind is EntryKind.LOOP
        first = Key(is_loop, pipeline.pacer.name if is_loop else pipeline.name)
        keys[pipeline] = first._replace(number=namesakes[first])
        namesakes[first] += 1
    return {keys[pipeline]: pipeline for pipeline in pipelines}


def _place(pipeline: Pipeline) -> tuple[str, int]:
    file, _, line = pipeline.roots[0].location.rpartition(":")
    return file, int(line) if line.isdecimal() else 0


def _without_requests(top: Node) -> Node:
    if all(root.role is not Role.REQUEST for root in top.children):
        return top
    roots = (found for root in top.children for found in (_calls_in(root) if root.role is Role.REQUEST else [root]))
    return merge_trees(Node(children=[root]) for root in roots)


def _calls_in(request: Node) -> Iterator[Node]:
    """The calls that would be outermost. A request's own steps have no place in the source."""
    for node in request.children:
        if node.role is Role.HANDLER or node.location == UNKNOWN_LOCATION:
            yield from _calls_in(node)
        else:
            yield replace(node, iters=node.calls, iterations=node.durations)
