"""scikit-learn and all that builds on its base classes: a row for each step of a Pipeline, or for a lone estimator."""

from __future__ import annotations

import inspect
import os
import sys
import weakref
from collections.abc import Iterator
from functools import cache, partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.batch_sizes import rows_given
from pipeinstr.adapters.nested_models import estimators, naming_instances, training, without_rows
from pipeinstr.hooks.patch import Patch, Patches, Placement, Slot
from pipeinstr.hooks.timed_calls import Timing, timed_when_needed
from pipeinstr.hooks.untimed_calls import choosing
from pipeinstr.instrument.wrappers import Function, is_plain
from pipeinstr.model.labels import INFERENCE
from pipeinstr.record.recorder import Recorder

_TARGET = "sklearn.base:BaseEstimator"
_TRANSFORMS = ("transform", "inverse_transform")
# These only hand the call on to one estimator, which may be a Pipeline.
_DELEGATES = ("sklearn.model_selection._search:BaseSearchCV", "sklearn.frozen._frozen:FrozenEstimator")
# The library's files that call an estimator for the program. The others do so for their own ends, as a metric does
# when it encodes its labels.
_CALLING_FOR_THE_PROGRAM = (
    *("pipeline.py", "base.py", "_search.py", "_frozen.py"),
    *("_available_if.py", "_set_output.py", "_response.py"),
)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    methods = _Methods(package)
    # TransformerMixin wraps `transform` for set_output after BaseEstimator has seen the class. That is part of the row.
    bases = (_TARGET, "sklearn.base:TransformerMixin")
    return [
        tuple(Patch(base, methods.wrap, find=methods.find) for base in bases),
        # Each task that the library gives to joblib, on any thread or process: a forest's trees, a search's or a
        # cross-validation's folds.
        training("sklearn.utils.parallel:_FuncWrapper.__call__"),
    ]


class _Methods:
    """Finds and wraps the methods with which estimators train, predict and transform."""

    def __init__(self, sklearn: Any) -> None:
        self._bases = (sklearn.base.BaseEstimator, sklearn.base.TransformerMixin)
        self._folder = os.path.dirname(sklearn.__file__) + os.sep
        self._wrappers: weakref.WeakSet[Function] = weakref.WeakSet()
        self._seen: weakref.WeakSet[type] = weakref.WeakSet()

    def find(self, cls: type) -> Iterator[Slot]:
        """In its mixins too, which are no estimators but define many a `predict`."""
        new_bases = [base for base in cls.__mro__[1:] if base not in self._seen]
        for owner in (cls, *new_bases):
            self._seen.add(owner)
            for name, attribute in list(vars(owner).items()):
                if not (_trains(name) or _predicts(name) or name in _TRANSFORMS):
                    continue
                # The descriptor of `available_if` stays, so it still decides whether an instance has the method.
                if type(attribute).__name__ == "_AvailableIfDescriptor":
                    slot, function = Slot(attribute, "fn", name), attribute.fn
                else:
                    slot, function = Slot(owner, name, name), attribute
                if inspect.isfunction(function) and is_plain(function) and function not in self._wrappers:
                    yield slot

    def wrap(self, function: Function, placement: Placement) -> Function:
        wrap = without_rows if _trains(str(placement.method)) else self._timed
        wrapper = wrap(function, placement)
        self._wrappers.add(wrapper)
        return wrapper

    def _timed(self, function: Function, placement: Placement) -> Function:
        recorder, name = placement.recorder, str(placement.method)
        stage = INFERENCE if _predicts(name) else None  # a transform goes by its position
        as_step = timed_when_needed(recorder, _timing(name, stage), function, name)
        as_pipeline = timed_when_needed(recorder, _timing(name, None), function, name)

        def choose(args: tuple[Any, ...], _: dict[str, Any]) -> Function | None:
            if estimators.is_inside() or not args or not isinstance(args[0], self._bases):
                return None
            caller = sys._getframe(3).f_code.co_filename
            if caller.startswith(self._folder) and os.path.basename(caller) not in _CALLING_FOR_THE_PROGRAM:
                return partial(estimators.run, function)
            if _is_a(args[0], "sklearn.pipeline:Pipeline"):
                return as_pipeline()
            if any(_is_a(args[0], delegate) for delegate in _DELEGATES):
                return None
            return partial(estimators.run, as_step())

        return choosing(function, placement, choose)


def _trains(method: str) -> bool:
    return method in ("fit", "fit_transform", "fit_predict", "fit_resample", "partial_fit")


def _predicts(method: str) -> bool:
    return method in ("predict", "decision_function", "score_samples") or method.startswith("predict_")


def _is_a(estimator: Any, target: str) -> bool:
    module, _, name = target.partition(":")
    return isinstance(estimator, getattr(sys.modules.get(module), name, ()))


def _describe(estimator: Any) -> str:
    name = type(estimator).__name__
    function = getattr(estimator.func, "__name__", "") if name == "FunctionTransformer" else ""
    return f"{name}({function})" if function.isidentifier() else name


_row_name = naming_instances(_describe)


@cache
def _timing(method: str, stage: str | None) -> Timing:
    def name(estimator: Any, /, *_: Any, **__: Any) -> str:
        return _row_name(estimator, method)

    return Timing(f"{_TARGET}.{method}", name=name, stage=stage, items=rows_given, unless_staged=True)
