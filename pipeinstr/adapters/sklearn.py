"""scikit-learn and all that builds on its base classes: a row for each step of a Pipeline, or for a lone estimator."""

from __future__ import annotations

import inspect
import os
import sys
import weakref
from functools import cache, partial
from typing import Any

from pipeinstr.adapters.batch_sizes import rows_given
from pipeinstr.adapters.nested_models import (
    choosing,
    estimators,
    naming_instances,
    timed_when_needed,
    training,
    without_rows,
)
from pipeinstr.hooks.changes import put
from pipeinstr.hooks.hook import BuiltInHook
from pipeinstr.hooks.misfits import attaching
from pipeinstr.hooks.patcher import for_each_subclass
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

# Each task that the library gives to joblib, on any thread or process: a forest's trees, a search's or a
# cross-validation's folds.
HOOKS = [training("sklearn.utils.parallel:_FuncWrapper.__call__")]


def install(recorder: Recorder, sklearn: Any) -> None:
    methods = _Methods(recorder, sklearn)
    # TransformerMixin wraps `transform` for set_output after BaseEstimator has seen the class. That is part of the row.
    for base in methods.bases:
        for_each_subclass(base, methods.hook_class)


class _Methods:
    def __init__(self, recorder: Recorder, sklearn: Any) -> None:
        self.bases = (sklearn.base.BaseEstimator, sklearn.base.TransformerMixin)
        self._recorder = recorder
        self._folder = os.path.dirname(sklearn.__file__) + os.sep
        self._wrappers: weakref.WeakSet[Function] = weakref.WeakSet()
        self._seen: weakref.WeakSet[type] = weakref.WeakSet()

    def hook_class(self, cls: type) -> None:
        """With its mixins, which are no estimators but define many a `predict`."""
        with attaching(self._recorder, _TARGET):
            for owner in [cls, *(base for base in cls.__mro__[1:] if base not in self._seen)]:
                self._seen.add(owner)
                for name, attribute in list(vars(owner).items()):
                    if _trains(name) or _predicts(name) or name in _TRANSFORMS:
                        self._hook_method(owner, name, attribute)

    def _hook_method(self, cls: type, name: str, attribute: Any) -> None:
        # The descriptor of `available_if` stays, so it still decides whether an instance has the method.
        is_conditional = type(attribute).__name__ == "_AvailableIfDescriptor"
        function = attribute.fn if is_conditional else attribute
        if inspect.isfunction(function) and is_plain(function) and function not in self._wrappers:
            wrapper = without_rows(self._recorder, _TARGET, function) if _trains(name) else self._timed(function, name)
            self._wrappers.add(wrapper)
            put(attribute if is_conditional else cls, "fn" if is_conditional else name, wrapper)

    def _timed(self, function: Function, name: str) -> Function:
        stage = INFERENCE if _predicts(name) else None  # a transform goes by its position
        as_step = timed_when_needed(self._recorder, _hook(name, stage), function, name)
        as_pipeline = timed_when_needed(self._recorder, _hook(name, None), function, name)

        def choose(args: tuple[Any, ...], _: dict[str, Any]) -> Function | None:
            if estimators.is_inside() or not args or not isinstance(args[0], self.bases):
                return None
            caller = sys._getframe(3).f_code.co_filename
            if caller.startswith(self._folder) and os.path.basename(caller) not in _CALLING_FOR_THE_PROGRAM:
                return partial(estimators.run, function)
            if _is_a(args[0], "sklearn.pipeline:Pipeline"):
                return as_pipeline()
            if any(_is_a(args[0], delegate) for delegate in _DELEGATES):
                return None
            return partial(estimators.run, as_step())

        return choosing(self._recorder, _TARGET, function, choose)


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
def _hook(method: str, stage: str | None) -> BuiltInHook:
    def name(estimator: Any, /, *_: Any, **__: Any) -> str:
        return _row_name(estimator, method)

    return BuiltInHook(f"{_TARGET}.{method}", name=name, stage=stage, items=rows_given, unless_staged=True)
