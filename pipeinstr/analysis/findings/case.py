"""What a rule looks at."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from pipeinstr.analysis.costs import Cost
from pipeinstr.analysis.entries.pieces import last_of_yours, short_name
from pipeinstr.analysis.entries.pipelines import END_TO_END, EntryKind, Pipeline
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.findings.samples import RowSample, steady_samples
from pipeinstr.analysis.wording import percent
from pipeinstr.model.evidence import Backward, Evidence
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.run import Run, Shard
from pipeinstr.model.stacks import NONE, Place
from pipeinstr.model.tree import Node, descend, portable

_Kind = TypeVar("_Kind", bound=Evidence)
_MOST = 0.7


@dataclass
class Case:
    """One pipeline, with all else that the run knows of it."""

    pipeline: Pipeline
    run: Run
    background: list[Cost]
    is_sampled: bool

    @property
    def is_written_loop(self) -> bool:
        return self.pipeline.kind is EntryKind.LOOP

    @property
    def whole(self) -> str:
        """What its shares are of, in a sentence."""
        return "the loop" if self.is_written_loop else END_TO_END

    @property
    def before_the_passes(self) -> str:
        """When to do what is needed only once, in a sentence."""
        return "before the loop" if self.is_written_loop else "before the first call"

    @cached_property
    def samples(self) -> list[RowSample]:
        return steady_samples(self.pipeline)

    @property
    def uses_a_device(self) -> bool:
        return any(shard.process.devices for shard in self.run.shards)

    def is_unknown_model(self, node: Node) -> bool:
        return node in self.pipeline.sampled and node.label == INFERENCE

    def may_be_once(self, time_ns: float) -> bool:
        """Whether the slowest pass of each thread and process could hold most of this time."""
        times = self.pipeline.latencies
        runners = max(self.pipeline.peak_concurrency, 1) * max(len(self.pipeline.parts), 1)
        return (times.high - (times.percentile(50) or 0)) * runners >= _MOST * time_ns

    @cached_property
    def outermost(self) -> list[Node]:
        pipeline = self.pipeline
        return [step for step in pipeline.steps if step not in pipeline.sampled] if pipeline.is_loop else pipeline.roots

    def share_of(self, nodes: Iterable[Node]) -> float:
        """Of these calls with all inside them, as in the tables: calls side by side split their common time."""
        return self.pipeline.elapsed.of(dict.fromkeys(descend(list(nodes))))

    def share(self, time_ns: float) -> float:
        """For time that is no call's, such as samples or a wait before a request."""
        return min(time_ns / (self.pipeline.end_to_end_ns or 1), 1)

    def size(self, share: float) -> str:
        return f"{percent(share)} of {self.whole}"

    def inference_share(self, root: Node) -> float:
        stages = self.pipeline.staging.stages
        return self.pipeline.elapsed.of(node for node in descend([root]) if stages.get(node) == INFERENCE)

    def evidence(self, kind: type[_Kind]) -> list[tuple[Node, _Kind]]:
        """Each piece of this kind that is about this pipeline, with the outermost operation that it was seen in."""
        pieces = [piece for shard in self.run.shards for piece in self.evidence_in(shard, kind)]
        return [(root, piece) for root in self.outermost for piece in pieces if piece.operation == root.name]

    def evidence_in(self, shard: Shard, kind: type[_Kind]) -> list[_Kind]:
        names = {root.name for root in self.outermost}
        pieces = (piece for piece in shard.evidence if isinstance(piece, kind) and piece.operation in names)
        return [piece for piece in pieces if piece.site == NONE or (shard.id, piece.site) in self.pipeline.call_sites]

    @cached_property
    def trains(self) -> bool:
        return any(isinstance(piece, Backward) for shard in self.run.shards for piece in shard.evidence)

    def finding(self, kind: FindingKind, root: Node, share: float | None, seen: str, remedy: str) -> Finding:
        """About an outermost operation, at the user's line that calls it."""
        return Finding(kind, subject=root.name, seen=seen, remedy=remedy, share=share, location=self.location(root))

    def location(self, root: Node) -> str | None:
        """The user's line that calls an outermost operation, or else the operation's own if it is the user's."""
        if (place := self._caller(root)) is not None:
            return place.location
        is_yours = self.pipeline.is_request or not self.run.auto
        return root.location if is_yours and ":" in root.location else None

    def where(self, root: Node) -> str:
        """As in " in handle (app.py:4)", or nothing."""
        if (place := self._caller(root)) is not None:
            return _where_is(place)
        location = self.location(root)
        return "" if location is None else f" at {short(location)}"

    def line_of_call(self, path: tuple[Node, ...]) -> tuple[str | None, str]:
        """The location and the `where` of the user's innermost line that is known to lead to a call."""
        for node in reversed(path[1:]):
            if (place := last_of_yours(self.pipeline.called_from.get(node, ()))) is not None:
                return place.location, _where_is(place)
        return self.location(path[0]), self.where(path[0])

    def _caller(self, root: Node) -> Place | None:
        sites = [self.pipeline.sites[root.id]] if root.id in self.pipeline.sites else []
        for shard in self.run.shards:
            for number, site in enumerate(shard.whole_run.sites if shard.whole_run else ()):
                if any(called.id == root.id for called in shard.calls_from(number)):
                    sites.append(site)
        return next((place for site in sites for place in reversed(site.stack) if place.is_yours), None)


def short(location: str) -> str:
    return portable("", location, None)[1]


def _where_is(place: Place) -> str:
    function, line = short_name(place), short(place.location)
    return f" at {line}" if not function or function.startswith("<") else f" in {function} ({line})"
