"""transformers image processors and feature extractors that a script calls itself, and logits processors."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

from pipeinstr.hooks.call import Call
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.hooks.timed_calls import Timing, timed, timed_wrapper
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.labels import POSTPROCESSING, PREPROCESSING
from pipeinstr.record.recorder import Recorder

_LOGITS = "transformers.generation.logits_process"
_LOGITS_TIMING = Timing(f"{_LOGITS}:LogitsProcessor.__call__", stage=POSTPROCESSING)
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


def _timing_logits_processor(function: Function, placement: Placement) -> Any:
    cls = placement.owner
    is_plain_method = vars(cls)["__call__"] is function
    if not is_plain_method or cls.__name__ in _RUN_THE_MODEL:
        return function
    return timed_wrapper(placement.recorder, _LOGITS_TIMING, function, "__call__")


def _timing_other_callables(original: Function, placement: Placement) -> Function:
    """Any callable may stand in the list. Those cannot be hooked, so a list that holds one is timed as a whole."""
    hooked_kinds = (sys.modules[_LOGITS].LogitsProcessor, placement.owner)

    def others(processors: Any) -> list[Any]:
        if any(type(processor).__name__ in _RUN_THE_MODEL for processor in processors):
            return []
        return [processor for processor in processors if not isinstance(processor, hooked_kinds)]

    def name(processors: Any, /, *_: Any, **__: Any) -> str:
        names = dict.fromkeys(getattr(other, "__name__", type(other).__name__) for other in others(processors))
        return f"logits processors ({', '.join(names)})"

    timing = Timing(placement.target, name=name, stage=POSTPROCESSING)
    as_a_whole = timed_wrapper(placement.recorder, timing, original, None)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        function = as_a_whole if self and others(self) else original
        return function(self, *args, **kwargs)

    return disguise(call, original)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        *(
            timed(
                f"transformers.image_processing_utils:BaseImageProcessor.{method}",
                stage=PREPROCESSING,
                unless_staged=True,
                before=_count_images,
            )
            for method in ("__call__", "preprocess")
        ),
        timed(
            "transformers.feature_extraction_utils:FeatureExtractionMixin.__call__",
            stage=PREPROCESSING,
            unless_staged=True,
            only_in_subclasses=True,
            after=_count_features,
        ),
        (
            Patch(_LOGITS_TIMING.target, _timing_logits_processor, only_in_subclasses=True),
            Patch(f"{_LOGITS}:LogitsProcessorList.__call__", _timing_other_callables, in_subclasses=False),
        ),
    ]
