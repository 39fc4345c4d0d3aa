"""transformers image processors and feature extractors that a script calls itself, and logits processors."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from pipeinstr.hooks.call import Call
from pipeinstr.hooks.changes import put
from pipeinstr.hooks.hook import BuiltInHook as Hook
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.hooks.patcher import Patcher, for_each_subclass
from pipeinstr.hooks.timed_calls import hooked
from pipeinstr.instrument.wrappers import disguise
from pipeinstr.model.labels import POSTPROCESSING, PREPROCESSING
from pipeinstr.record.recorder import Recorder

_LOGITS = "transformers.generation.logits_process"
# These run the model, which must stay inference.
_RUN_THE_MODEL = ("UnbatchedClassifierFreeGuidanceLogitsProcessor", "WhisperNoSpeechDetection")


def _count_images(call: Call, processor: Any, /, *args: Any, **kwargs: Any) -> None:
    """From the input, since the leading dimension of the result may be patches or crops."""
    if "Video" in type(processor).__name__:  # a list may be of frames or of videos
        return
    images = args[0] if args else kwargs.get("images")
    if isinstance(images, list | tuple):
        call.add_items(len(images))
    else:
        call.add_items(len(images) if getattr(images, "ndim", 0) == 4 else 1)  # type: ignore[arg-type]


def _count_features(call: Call, result: Any, /, *_: Any, **__: Any) -> None:
    """From the result, since an input's leading dimension may be samples or channels."""
    first: Any = next(iter(result.values()), None) if isinstance(result, Mapping) else None
    if isinstance(first, list) or getattr(first, "ndim", 0) > 1:
        call.add_items(len(first))


HOOKS = [
    *(
        Hook(
            f"transformers.image_processing_utils:BaseImageProcessor.{method}",
            stage=PREPROCESSING,
            unless_staged=True,
            before=_count_images,
        )
        for method in ("__call__", "preprocess")
    ),
    Hook(
        "transformers.feature_extraction_utils:FeatureExtractionMixin.__call__",
        stage=PREPROCESSING,
        unless_staged=True,
        only_in_subclasses=True,
        after=_count_features,
    ),
]


def install(recorder: Recorder, _: Any) -> None:
    def patch(module: Any) -> None:
        _time_logits_processors(recorder, module.LogitsProcessor)
        _time_other_callables(recorder, module.LogitsProcessorList, module.LogitsProcessor)

    patcher = Patcher(recorder)
    patcher.expect(_LOGITS, _LOGITS)
    patcher.on_import(_LOGITS, patch, _LOGITS)


def _time_logits_processors(recorder: Recorder, base: type) -> None:
    hook = Hook(f"{_LOGITS}:LogitsProcessor.__call__", stage=POSTPROCESSING)

    def time_class(cls: Any) -> None:
        method = vars(cls).get("__call__")
        if inspect.isfunction(method) and cls.__name__ not in _RUN_THE_MODEL:
            with noting_misfit(recorder, hook.target):
                put(cls, "__call__", hooked(recorder, hook, method, "__call__"))

    for_each_subclass(base, time_class)


def _time_other_callables(recorder: Recorder, processor_list: Any, base: type) -> None:
    """Any callable may stand in the list. Those cannot be hooked, so a list that holds one is timed as a whole."""

    def others(processors: Any) -> list[Any]:
        if any(type(processor).__name__ in _RUN_THE_MODEL for processor in processors):
            return []
        return [processor for processor in processors if not isinstance(processor, base | processor_list)]

    def name(processors: Any, /, *_: Any, **__: Any) -> str:
        names = dict.fromkeys(getattr(other, "__name__", type(other).__name__) for other in others(processors))
        return f"logits processors ({', '.join(names)})"

    original = processor_list.__call__
    hook = Hook(f"{_LOGITS}:LogitsProcessorList.__call__", name=name, stage=POSTPROCESSING)
    timed = hooked(recorder, hook, original, None)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (timed if self and others(self) else original)(self, *args, **kwargs)

    put(processor_list, "__call__", disguise(call, original))
