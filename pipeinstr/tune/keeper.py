"""Keeps, in memory only, a bounded sample of the inputs of each call that could be replayed."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from random import Random
from types import FrameType
from typing import Any, NamedTuple

from pipeinstr.common.interrupts import raise_if_interrupt
from pipeinstr.common.unpatched import thread
from pipeinstr.instrument.sites import Prepare
from pipeinstr.model.frames import Frame
from pipeinstr.program.origins import origins_here
from pipeinstr.record.core import Span
from pipeinstr.record.forks import run_in_forked_child
from pipeinstr.record.recorder import Recorder
from pipeinstr.sampling.frames import frame_of
from pipeinstr.tune.copies import OTHER_DEVICE, CannotCopy, Copier, is_a
from pipeinstr.tune.torch_operators import OperatorRemovals

MODULE, GENERATE, PIPELINE, ENCODER = "module", "generate", "pipeline", "encoder"
SESSION, ESTIMATOR = "session", "estimator"

MAX_BYTES = 256 << 20
_MAX_PLACES = 32
_MAX_CALLS, _MAX_ESTIMATOR_CALLS = 64, 256  # an estimator's best batches are larger
_MAX_TEXTS, _MAX_ROWS = 256, 20_000  # of one call
_ESTIMATOR_METHODS = ("predict", "inplace_predict", "decision_function", "score_samples")


class KeptInputs(NamedTuple):
    number: int  # of the call, among those from its place
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    size: int


class TorchModes(NamedTuple):
    """What the calling thread had switched on. A replay has to switch it on again."""

    has_gradients: bool
    is_inference_mode: bool
    autocast: Any  # its dtype, or None
    is_training: bool
    threads: int
    gpu: Any  # the CUDA device of the first weights, or None


@dataclass(eq=False)
class KeptCall:
    """The calls of one operation from one of the user's lines."""

    operation: str
    caller: Frame
    is_direct: bool  # that line makes the call itself, and not through a library
    kind: str
    method: str
    model: Any = None
    modes: TorchModes | None = None
    calls: int = 0
    is_cut: bool = False  # only a part of a long list of inputs was kept
    problem: str | None = None  # why the latest inputs were not kept
    inputs: list[KeptInputs] = field(default_factory=list)

    @property
    def location(self) -> str:
        return f"{self.caller.file}:{self.caller.line}"

    @property
    def gpu(self) -> Any:
        return None if self.modes is None else self.modes.gpu


def kind_of(target: str, method: str) -> str | None:
    """For the target of an adapter's hook. None if its calls cannot be replayed."""
    package = target.partition(".")[0].partition(":")[0]
    if package == "torch":
        return MODULE
    if target == "transformers.pipelines.base:Pipeline":
        return PIPELINE
    if package == "transformers" and method == "generate":
        return GENERATE
    if package == "sentence_transformers" and method in ("encode", "predict"):
        return ENCODER
    if package == "onnxruntime" and method == "run":
        return SESSION
    if package in ("sklearn", "xgboost", "lightgbm") and method.startswith(_ESTIMATOR_METHODS):
        return ESTIMATOR
    return None


class Keeper:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._origins = origins_here(recorder.config.own_code)
        self._random = Random(0)  # the program's own generator must not move
        self._lock = thread.allocate_lock()
        self._kept: dict[tuple[str, str, int], KeptCall] = {}
        self._size = 0
        self._is_on = True
        self._removals = OperatorRemovals()
        run_in_forked_child(self._stop)

    def watching(self, target: str, method: str, earlier: Prepare | None) -> Prepare | None:
        """What a hook's site is to run before each call, in the place of `earlier`."""
        kind = kind_of(target, method)
        if kind is None:
            return earlier
        return _Watch(self, kind, method, earlier)

    @contextmanager
    def for_trials(self) -> Iterator[list[KeptCall]]:
        """All that was kept, for the last time. Nothing more is kept from now on."""
        kept = list(self._kept.values())
        self._stop()
        try:
            yield kept
        finally:
            kept.clear()
            self._removals.run()

    def keep(self, kind: str, method: str, span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # Never wait: the holder may be this very thread, below a signal handler.
        if not self._is_on or not args or _is_inside_another(span) or not self._lock.acquire(blocking=False):
            return
        try:
            kept = self._place_for(span.site.op.name, kind, method)
            if kept is not None:
                self._sample(kept, args, kwargs)
        finally:
            self._lock.release()

    def _stop(self) -> None:
        self._is_on = False
        self._kept = {}

    def _place_for(self, operation: str, kind: str, method: str) -> KeptCall | None:
        frame, is_direct = self._users_frame()
        if frame is None:
            return None
        key = operation, frame.f_code.co_filename, frame.f_lineno
        if key not in self._kept and len(self._kept) < _MAX_PLACES:
            self._kept[key] = KeptCall(operation, frame_of(frame), is_direct, kind, method)
        return self._kept.get(key)

    def _users_frame(self) -> tuple[FrameType | None, bool]:
        """The innermost one, and whether it makes the call itself. In an installed program it is the caller's."""
        frame: FrameType | None = sys._getframe()
        nearest = None
        while frame is not None:
            file = frame.f_code.co_filename
            if self._origins.is_yours(file):
                return frame, nearest is None
            if nearest is None and not self._origins.is_ours(file):
                nearest = frame
            frame = frame.f_back
        return nearest, True

    def _sample(self, kept: KeptCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Each call has the same chance of being in the sample, so ever fewer of them are copied."""
        kept.calls += 1
        room = _MAX_ESTIMATOR_CALLS if kept.kind == ESTIMATOR else _MAX_CALLS
        if kept.inputs:  # one place may not take all the memory
            room = min(room, max(MAX_BYTES // 2 // kept.inputs[0].size, 1))
        slot = len(kept.inputs) if len(kept.inputs) < room else self._random.randrange(kept.calls)
        if slot >= room:
            return
        freed = sum(replaced.size for replaced in kept.inputs[slot : slot + 1])
        copier = Copier(MAX_BYTES - self._size + freed)
        try:
            copied_args, copied_kwargs = copier.copy((_shortened(kept, args[1:]), kwargs))
            kept.modes = _torch_modes(kept.kind, args[0])
            if copier.has_gpu_tensors and kept.gpu is None:
                raise CannotCopy(OTHER_DEVICE)
        except Exception as error:
            raise_if_interrupt(error)
            kept.problem = str(error) if isinstance(error, CannotCopy) else "its inputs could not be copied"
            return
        kept.model = args[0]
        if kept.modes is not None:
            self._removals.put_off()
        kept.inputs[slot : slot + 1] = [KeptInputs(kept.calls, copied_args, copied_kwargs, copier.size)]
        self._size += copier.size - freed


class _Watch:
    """A site's `prepare`. The core counts its time as pipeinstr's own."""

    def __init__(self, keeper: Keeper, kind: str, method: str, earlier: Prepare | None) -> None:
        self._keeper, self._kind, self._method, self._earlier = keeper, kind, method, earlier

    def __call__(self, span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._earlier is not None:
            self._earlier(span, args, kwargs)
        self._keeper.keep(self._kind, self._method, span, args, kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """The inputs never leave this process with a pickled wrapper. It loads as None."""
        return dict.get, ({}, None)


def _is_inside_another(span: Span) -> bool:
    """Only the outermost is replayed: a pipeline, and not the model inside it."""
    outer = span.parent
    while outer is not None:
        if isinstance(outer.site.prepare, _Watch):
            return True
        outer = outer.parent
    return False


def _shortened(kept: KeptCall, args: tuple[Any, ...]) -> tuple[Any, ...]:
    """A call that is given a whole data set is replayed on an evenly spread part of it."""
    if not args:
        return args
    inputs = args[0]
    if kept.kind in (PIPELINE, ENCODER) and type(inputs) is list:
        most = _MAX_TEXTS
    elif kept.kind == ESTIMATOR and (type(inputs) is list or is_a(inputs, "numpy:ndarray", "pandas:DataFrame")):
        most = _MAX_ROWS
    else:
        return args
    if len(inputs) <= most:
        return args
    kept.is_cut = True
    step = -(-len(inputs) // most)
    return (inputs[::step], *args[1:])


def _torch_modes(kind: str, model: Any) -> TorchModes | None:
    network = model.model if kind == PIPELINE else model
    if not is_a(network, "torch.nn:Module"):
        return None
    torch = sys.modules["torch"]
    first = next(torch.nn.Module.parameters(network), None)
    gpu = first.device if first is not None and first.is_cuda else None
    device_type = "cpu" if gpu is None else "cuda"
    autocast = torch.get_autocast_dtype(device_type) if _is_autocast_on(torch, device_type) else None
    modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), autocast
    return TorchModes(*modes, getattr(network, "training", False), torch.get_num_threads(), gpu)


def _is_autocast_on(torch: Any, device_type: str) -> bool:
    if hasattr(torch, "get_autocast_dtype"):
        return bool(torch.is_autocast_enabled(device_type))
    if torch.is_autocast_cpu_enabled() or torch.is_autocast_enabled():
        raise CannotCopy("a call under autocast is replayed only from torch 2.4 on")
    return False
