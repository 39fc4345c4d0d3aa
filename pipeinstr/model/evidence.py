"""What was seen of how the program uses its models. Findings are rules over this and the figures.

Each kind is a class, which says where it holds and how two sightings of it combine. To add one, write its class.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, ClassVar, TypeVar

from pipeinstr.model.stacks import NONE

_Kind = TypeVar("_Kind", bound="Evidence")
KINDS: dict[str, type[Evidence]] = {}  # by their names in run.json


class Scope(Enum):
    """How far a piece of evidence holds."""

    CALL_SITE = auto()  # for the outermost calls that are made from one place
    OPERATION = auto()  # for those calls, wherever they are made from
    PROCESS = auto()


@dataclass(frozen=True)
class Evidence:
    """The recorder fills in where it was seen."""

    operation: str = field(default="", kw_only=True)  # the name of the outermost one
    site: int = field(default=NONE, kw_only=True)

    kind: ClassVar[str]
    scope: ClassVar[Scope] = Scope.CALL_SITE
    # The key in run.json for each field. Those under `subject` and `detail` say what it is about.
    saved_as: ClassVar[dict[str, str]] = {}
    is_a_sum: ClassVar[bool] = False  # it starts again at a reset, like the figures

    def __init_subclass__(cls) -> None:
        KINDS[cls.kind] = cls

    @property
    def key(self) -> tuple[Any, ...]:
        """The same for two sightings of one thing."""
        about = [getattr(self, name) for name, key in self.saved_as.items() if key in ("subject", "detail")]
        return self.kind, self.operation, self.site, *about

    @property
    def is_disposable(self) -> bool:
        """No finding rests on it so far, so it makes way for another when there is no room."""
        return False

    def followed_by(self: _Kind, later: _Kind) -> _Kind:
        """Two sightings in one process."""
        return later

    def together_with(self: _Kind, other: _Kind) -> _Kind:
        """Sightings in two processes."""
        return self.followed_by(other) if self.is_a_sum else self


@dataclass(frozen=True)
class Gradients(Evidence):
    """A model's output needs a gradient."""

    model: str
    is_gone: bool = False  # it did not at the latest look, as after a warm-up

    kind = "gradients"
    saved_as: ClassVar[dict[str, str]] = {"model": "subject", "is_gone": "amount"}

    def together_with(self, other: Gradients) -> Gradients:
        return other if self.is_gone else self


@dataclass(frozen=True)
class TrainingMode(Evidence):
    model: str
    layer: str  # a kind of layer whose results this changes
    is_gone: bool = False

    kind = "training mode"
    saved_as: ClassVar[dict[str, str]] = {"model": "subject", "layer": "detail", "is_gone": "amount"}

    def together_with(self, other: TrainingMode) -> TrainingMode:
        return other if self.is_gone else self


@dataclass(frozen=True)
class SlowDtype(Evidence):
    model: str
    dtype: str

    kind = "slow dtype"
    saved_as: ClassVar[dict[str, str]] = {"model": "subject", "dtype": "detail"}


@dataclass(frozen=True)
class ProviderFellBack(Evidence):
    """An onnxruntime session was asked to use a GPU, and runs on the CPU."""

    model: str
    provider: str
    is_installed: bool

    kind = "provider fell back"
    saved_as: ClassVar[dict[str, str]] = {"model": "subject", "provider": "detail", "is_installed": "amount"}


@dataclass(frozen=True)
class NeverMoved(Evidence):
    """A large torch model runs on the CPU, where a GPU is there or was asked for."""

    model: str
    situation: str  # one of these:
    GPU_UNUSED = "gpu unused"
    CPU_BUILD = "cpu build"
    GPU_ASKED_FOR = "gpu asked for"

    kind = "never moved"
    saved_as: ClassVar[dict[str, str]] = {"model": "subject", "situation": "detail"}


@dataclass(frozen=True)
class Offloaded(Evidence):
    """A model runs on a GPU, and some of its layers rest on the CPU or on disk."""

    model: str

    kind = "offloaded"
    saved_as: ClassVar[dict[str, str]] = {"model": "subject"}


@dataclass(frozen=True)
class FullPrecision(Evidence):
    """A large float32 model is on a GPU with tensor cores."""

    model: str
    has_tf32: bool = False  # the GPU does
    is_gone: bool = False  # it used TF32 or autocast at the latest look

    kind = "full precision"
    saved_as: ClassVar[dict[str, str]] = {"model": "subject", "is_gone": "amount", "has_tf32": "has_tf32"}


@dataclass(frozen=True)
class NoKvCache(Evidence):
    model: str

    kind = "no kv cache"
    saved_as: ClassVar[dict[str, str]] = {"model": "subject"}


@dataclass(frozen=True)
class GrowingSequence(Evidence):
    """Several calls in a row each gave the model the sequence of the call before, and one more token."""

    model: str
    cache_parameter: str = ""  # its name, if the model has one that is known

    kind = "growing sequence"
    saved_as: ClassVar[dict[str, str]] = {"model": "subject", "cache_parameter": "detail"}


@dataclass(frozen=True)
class Denormals(Evidence):
    """By a sample of the weights of a model that runs on the CPU, where nothing makes it take them for zero."""

    model: str
    runtime: str
    per_million: int

    kind = "denormals"
    scope = Scope.OPERATION
    saved_as: ClassVar[dict[str, str]] = {"model": "subject", "runtime": "detail", "per_million": "amount"}


@dataclass(frozen=True)
class Tokens(Evidence):
    """What a model was given in the calls that were looked at."""

    model: str
    padded: int
    real: int = 0
    past_the_longest: int = 0
    texts: int = 0

    kind = "tokens"
    saved_as: ClassVar[dict[str, str]] = {
        "model": "subject",
        "padded": "amount",
        "real": "real",
        "past_the_longest": "past_the_longest",
        "texts": "texts",
    }
    is_a_sum = True

    def followed_by(self, later: Tokens) -> Tokens:
        return replace(
            self,
            padded=self.padded + later.padded,
            real=self.real + later.real,
            past_the_longest=self.past_the_longest + later.past_the_longest,
            texts=self.texts + later.texts,
        )


@dataclass(frozen=True)
class Threads(Evidence):
    runtime: str
    count: int

    kind = "threads"
    scope = Scope.OPERATION
    saved_as: ClassVar[dict[str, str]] = {"runtime": "subject", "count": "amount"}

    def together_with(self, other: Threads) -> Threads:
        return replace(self, count=max(self.count, other.count))


@dataclass(frozen=True)
class Backward(Evidence):
    """The program computes gradients."""

    kind = "backward"
    scope = Scope.PROCESS


@dataclass(frozen=True)
class LoopOverInputs(Evidence):
    """The call is in a loop whose source could be read."""

    feeds_back: bool  # a pass depends on an earlier one's result

    kind = "independent passes"
    saved_as: ClassVar[dict[str, str]] = {"feeds_back": "amount"}

    def together_with(self, other: LoopOverInputs) -> LoopOverInputs:
        return self if self.feeds_back else other


@dataclass(frozen=True)
class Loads(Evidence):
    loader: str
    source: str  # a hash of what was loaded
    count: int = 1
    again: int | None = None  # those that came after the first in their own process. None means all but one

    kind = "loads"
    scope = Scope.PROCESS
    saved_as: ClassVar[dict[str, str]] = {"loader": "subject", "source": "detail", "count": "amount", "again": "again"}
    is_a_sum = True

    @property
    def reloads(self) -> int:
        return self.count - 1 if self.again is None else self.again

    @property
    def is_disposable(self) -> bool:
        return not self.reloads

    def followed_by(self, later: Loads) -> Loads:
        return replace(self, count=self.count + later.count)

    def together_with(self, other: Loads) -> Loads:
        """Each process must load it once."""
        return replace(self, count=self.count + other.count, again=self.reloads + other.reloads)


@dataclass(frozen=True)
class Recompiles(Evidence):
    count: int = 1

    kind = "recompiles"
    saved_as: ClassVar[dict[str, str]] = {"count": "amount"}
    is_a_sum = True

    def followed_by(self, later: Recompiles) -> Recompiles:
        return replace(self, count=self.count + later.count)


@dataclass(frozen=True)
class RecompilingTime(Evidence):
    time_ns: int

    kind = "recompile ns"
    saved_as: ClassVar[dict[str, str]] = {"time_ns": "amount"}
    is_a_sum = True

    def followed_by(self, later: RecompilingTime) -> RecompilingTime:
        return replace(self, time_ns=self.time_ns + later.time_ns)


@dataclass(frozen=True)
class CollectorTime(Evidence):
    """Garbage collection, from the first call to the last."""

    time_ns: int
    longest_ns: int | None = None  # the most between two looks; summed over processes, since each may pause once

    kind = "gc ns"
    saved_as: ClassVar[dict[str, str]] = {"time_ns": "amount", "longest_ns": "longest"}
    is_a_sum = True

    @property
    def is_mostly_one_pause(self) -> bool:
        return 2 * (self.longest_ns or 0) > self.time_ns

    def followed_by(self, later: CollectorTime) -> CollectorTime:
        longest_ns = (self.longest_ns or 0) + (later.longest_ns or 0)
        return replace(self, time_ns=self.time_ns + later.time_ns, longest_ns=longest_ns or None)


@dataclass(frozen=True)
class CoreWait(Evidence):
    """The threads that make the calls were ready to run and had no core, from the first call to the last."""

    time_ns: int
    watched_ns: int = 0

    kind = "core wait ns"
    saved_as: ClassVar[dict[str, str]] = {"time_ns": "amount", "watched_ns": "watched"}
    is_a_sum = True

    def followed_by(self, later: CoreWait) -> CoreWait:
        return replace(self, time_ns=self.time_ns + later.time_ns, watched_ns=self.watched_ns + later.watched_ns)


def of_all_processes(pieces: Iterable[_Kind]) -> list[_Kind]:
    """One piece for each key."""
    merged: dict[tuple[Any, ...], _Kind] = {}
    for piece in pieces:
        known = merged.get(piece.key)
        merged[piece.key] = piece if known is None else known.together_with(piece)
    return list(merged.values())
