"""Puts whole iterations together for the sample."""

from __future__ import annotations

from array import array
from collections import defaultdict
from functools import partial
from random import Random

from pipeinstr.model.sample import KEY_BITS, MAX_EVENTS, Iteration
from pipeinstr.model.tree import MAX_PATHS
from pipeinstr.record.span import Span
from pipeinstr.record.tally import Tally


class Draft:
    """An iteration in the making."""

    __slots__ = ("events", "inside", "key", "overlap", "start", "took", "unfinished")

    def __init__(self, key: int, start: int) -> None:
        self.key = key
        self.start = start
        self.took = 0
        self.inside: defaultdict[Tally, int] = defaultdict(int)  # total time, up to the end of its callers
        self.overlap: defaultdict[Tally, int] = defaultdict(int)
        self.unfinished: dict[Span, int] = {}  # where the events of spans that were still running are
        self.events: list[tuple[Tally, int, int, int]] = []

    def add_events(self, spans: list[Span], now: int) -> None:
        # Spans that an earlier fold left running come first.
        for span in spans[: len(self.unfinished) + MAX_EVENTS - len(self.events)]:
            end = now if span.end is None else min(span.end, now)
            at = self.unfinished.pop(span, len(self.events))
            if at < MAX_EVENTS:
                start = self.events[at][1] if at < len(self.events) else span.start
                self.events[at : at + 1] = [(span.tally, start, max(end - start, 0), span.thread)]
                if span.end != end:
                    self.unfinished[span] = at

    def extend(self, later: Draft) -> None:
        self.took += later.took
        for ours, theirs in ((self.inside, later.inside), (self.overlap, later.overlap)):
            for tally, time in theirs.items():
                ours[tally] += time
        self.events += later.events[: MAX_EVENTS - len(self.events)]


class Sampler:
    def __init__(self, shard_id: str) -> None:
        self.shard_id = shard_id
        self.random = Random()  # its own, to leave the program's random numbers alone
        self.new_key = partial(self.random.getrandbits, KEY_BITS)
        self._warm: set[int] = set()  # the ids of outermost operations that have had their first call

    def new_draft(self, start: int) -> Draft:
        return Draft(self.new_key(), start)

    def offer(self, root: Tally, draft: Draft) -> None:
        sample = root.figures.sample
        if sample is not None and (draft.key < root.key_bar or draft.took > root.slow_bar):
            iteration = self.finish(root, draft, sample.keeps_timeline(draft.key, draft.took))
            if len(self._warm) < MAX_PATHS:
                self._warm.add(root.figures.id)
            sample.add(iteration)
            root.tree.new_iterations.append((root.figures.id, iteration))
            root.key_bar, root.slow_bar = sample.key_bar, sample.slow_bar

    def finish(self, root: Tally, draft: Draft, with_timeline: bool = True) -> Iteration:
        own = dict(draft.inside)
        own[root] = draft.took
        for tally, time in draft.inside.items():
            if tally.parent in own:
                own[tally.parent] -= time
        times = array("q")
        for tally, time in sorted(own.items(), key=lambda pair: pair[0].figures.id):
            if tally.parent is not None:
                times.extend((tally.figures.id, time + draft.overlap.get(tally, 0)))
        events = array("q")
        for tally, start, took, thread in draft.events if with_timeline else ():
            if tally.parent is not None:
                events.extend((tally.figures.id, max(start - draft.start, 0), took, thread % (1 << 52)))
        start = draft.start + root.tree.epoch_ns
        return Iteration(draft.key, self.shard_id, start, draft.took, root.figures.id not in self._warm, times, events)
