"""spaCy: a pipeline's call, and the tokenizing inside it. Its components are compiled, so they get no rows."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

from pipeinstr.adapters.batch_sizes import add_to_callers_items, first_argument
from pipeinstr.adapters.nested_models import is_training
from pipeinstr.adapters.predictions import named_by_instance
from pipeinstr.hooks.call import Call
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.hooks.timed_calls import Timing, timed_when_needed
from pipeinstr.hooks.untimed_calls import choosing
from pipeinstr.instrument.wrappers import Function
from pipeinstr.model.labels import INFERENCE, PREPROCESSING
from pipeinstr.record.recorder import Recorder

_LANGUAGE = "spacy.language:Language"
# Keys of a pipeline call's state.
_RUNS_A_MODEL, _TEXTS_ARE_LAZY = "spacy runs a model", "spacy texts are lazy"


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [(_pipeline_call(_LANGUAGE, _count_one), _pipeline_call(f"{_LANGUAGE}.pipe", _count_texts), _tokenizing())]


def _pipeline_call(target: str, count: Callable[..., None]) -> Patch:
    """Inference if a trained component runs. A pipeline of a tokenizer and rules alone goes by its position."""

    def before_model(call: Call, /, *args: Any, **kwargs: Any) -> None:
        call.state[_RUNS_A_MODEL] = True
        count(call, *args, **kwargs)

    by_position = Timing(target, name=named_by_instance(target), before=count, unless_staged=True)
    inference = replace(by_position, stage=INFERENCE, before=before_model)

    def wrap(function: Function, placement: Placement) -> Function:
        as_step = timed_when_needed(placement.recorder, by_position, function, placement.method)
        as_model = timed_when_needed(placement.recorder, inference, function, placement.method)

        def choose(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Function | None:
            if is_training() or not args:
                return None
            return as_model() if _has_trained_component(args[0], kwargs.get("disable")) else as_step()

        return choosing(function, placement, choose)

    return Patch(target, wrap)


def _has_trained_component(nlp: Any, disabled: Any) -> bool:
    trainable = sys.modules["spacy.pipeline.trainable_pipe"].TrainablePipe
    if not isinstance(disabled, list | tuple | set | frozenset | str):  # looking into an iterator would use it up
        disabled = ()
    return any(isinstance(component, trainable) and name not in disabled for name, component in nlp.pipeline)


def _count_one(call: Call, /, *_: Any, **__: Any) -> None:
    call.add_items(1)


def _count_texts(call: Call, _: Any, /, *args: Any, **kwargs: Any) -> None:
    texts = first_argument(args, kwargs, "texts")
    if isinstance(texts, list | tuple):
        call.add_items(len(texts))
    else:
        call.state[_TEXTS_ARE_LAZY] = True


def _tokenizing() -> Patch:
    """A row only inside a model's call, to keep its time out of inference."""
    target = f"{_LANGUAGE}.make_doc"
    timing = Timing(target, name="tokenize", stage=PREPROCESSING, before=_count_lazy_text)

    def wrap(function: Function, placement: Placement) -> Function:
        with_row = timed_when_needed(placement.recorder, timing, function, placement.method)
        running = Call(placement.recorder)
        return choosing(function, placement, lambda *_: with_row() if _RUNS_A_MODEL in running.state else None)

    return Patch(target, wrap)


def _count_lazy_text(call: Call, /, *_: Any, **__: Any) -> None:
    if call.caller is not None and _TEXTS_ARE_LAZY in call.caller.state:
        add_to_callers_items(call, 1)
