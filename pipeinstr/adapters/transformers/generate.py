"""transformers `generate`: prefill against decode, and when each token was ready."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.batch_sizes import batch_of
from pipeinstr.adapters.model_names import ModelNames
from pipeinstr.adapters.torch.scope import modules_named
from pipeinstr.hooks.call import Call
from pipeinstr.hooks.patch import Patches
from pipeinstr.hooks.timed_calls import timed, timed_result
from pipeinstr.hooks.untimed_calls import around
from pipeinstr.model.labels import INFERENCE, POSTPROCESSING
from pipeinstr.record.core import Variable
from pipeinstr.record.recorder import Recorder

_UTILS = "transformers.generation.utils"
_GENERATE = f"{_UTILS}:GenerationMixin.generate"
_generating = Variable()  # the innermost _Generation
_names = ModelNames()


class _Generation:
    """One call of generate. A step only queues work on the device, so its token counts once the host has waited."""

    def __init__(self, call: Call, is_draft: bool, has_chunks: bool) -> None:
        self._call = call
        self._is_draft = is_draft
        self._has_chunks = has_chunks
        self._model_calls = self._marked = 0
        self.steps = 0
        self.has_loop_test = self.is_deferred = False

    def next_phase(self) -> str:
        self._model_calls += 1
        is_chunk_of_prompt = self._has_chunks and not self.steps
        return "prefill" if self._model_calls == 1 or is_chunk_of_prompt else "decode"

    def mark_up_to(self, step: int) -> None:
        while self._marked < step and not self._is_draft:
            self._marked += 1
            self._call.mark_item()


def _name(model: Any, /, *_: Any, **__: Any) -> str:
    return _names.by_source("generate", getattr(model, "name_or_path", None)).text()


def _phase(*_: Any, **__: Any) -> str:
    generation = _generating.get()
    return "compiled model" if generation is None else str(generation.next_phase())


@contextmanager
def _generation(call: Call, model: Any, /, *args: Any, **kwargs: Any) -> Iterator[Callable[[Any], None]]:
    configs = kwargs.get("generation_config"), getattr(model, "generation_config", None)
    chunk = kwargs.get("prefill_chunk_size") or any(getattr(config, "prefill_chunk_size", None) for config in configs)
    outer = _generating.get()
    generation = _Generation(call, outer is not None, bool(chunk))

    def finish(result: Any) -> None:
        if not generation.is_deferred:  # a loop may end by `break`
            generation.mark_up_to(generation.steps)
        call.count("new tokens", 0 if outer else _new_tokens(model, result, args, kwargs))

    try:
        _generating.set(generation)
        with modules_named(lambda module: generation.next_phase() if module is model else None):
            yield finish
    finally:
        _generating.set(outer)


def _after(action: Callable[[_Generation, Call, Any, Any], None]) -> Callable[..., Any]:
    """A manager that gives `action` the generation, the call, and a method's instance and result."""

    @contextmanager
    def manager(call: Call, instance: Any, /, *_: Any, **__: Any) -> Iterator[Callable[[Any], None] | None]:
        generation = _generating.get()
        yield None if generation is None else partial(action, generation, call, instance)

    return manager


@_after
def _step(generation: _Generation, *_: Any) -> None:
    """The stopping criteria are asked once for each step's tokens, with a streamer or without."""
    generation.steps += 1
    if not generation.has_loop_test:  # a model's own loop, which gives no later sign
        generation.mark_up_to(generation.steps)


@_after
def _loop_test(generation: _Generation, *_: Any) -> None:
    """To know whether to go on, the host has read the last step's result."""
    generation.has_loop_test = True
    if not generation.is_deferred:
        generation.mark_up_to(generation.steps)


@_after
def _deferred_check(generation: _Generation, call: Call, check: Any, _: Any) -> None:
    """On MPS, and on CUDA when compiled, the host reads a step behind, and undoes a step that proves too many."""
    generation.is_deferred = True
    streams_first = generation.steps == 1 and check.streamer is not None
    is_ready = (call.waits_for_device or streams_first) and not check.stop_reported
    generation.mark_up_to(generation.steps if is_ready else generation.steps - 1)


@_after
def _deferred_end(generation: _Generation, _: Call, __: Any, steps_undone: int) -> None:
    generation.mark_up_to(generation.steps - steps_undone)


def _new_tokens(model: Any, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """Up to and including each sequence's end token; what follows it is padding."""
    sequences = getattr(result, "sequences", result)
    rows = sequences[:, _prompt_length(model, args, kwargs) :].tolist()
    config = kwargs.get("generation_config") or model.generation_config
    end = kwargs.get("eos_token_id", config.eos_token_id)
    pad = kwargs.get("pad_token_id", config.pad_token_id)
    ends = end if isinstance(end, list) else [end]
    return sum(_length_without_padding(row, ends, pad) for row in rows)


def _prompt_length(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """How many tokens at the start of each result are not new."""
    if model.config.is_encoder_decoder:
        prompt = kwargs.get("decoder_input_ids")
        return 1 if prompt is None else int(prompt.shape[-1])  # the decoder's start token
    for prompt in (*args[:1], kwargs.get("inputs"), kwargs.get("input_ids")):
        if prompt is not None:
            return int(prompt.shape[-1])
    return 0


def _length_without_padding(row: list[int], ends: list[int], pad: int | None) -> int:
    for at, token in enumerate(row):
        if token in ends:
            return at + 1
    while row and row[-1] == pad:  # it was stopped by something else
        row.pop()
    return len(row)


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    return [
        around(_GENERATE, _generation),
        # An override may run the model before it generates, as Whisper does to detect the language.
        around(_GENERATE, lambda *_, **__: modules_named(lambda module: None), in_subclasses=True),
        timed(
            _GENERATE, name=_name, stage=INFERENCE, items=lambda _, /, *args, **kwargs: batch_of([*args, kwargs]) or 1
        ),
        around("transformers.generation.stopping_criteria:StoppingCriteriaList.__call__", _step),
        around(f"{_UTILS}:GenerationMixin._has_unfinished_sequences", _loop_test, is_optional=True),
        around(f"{_UTILS}:DeferredStopCheck.__call__", _deferred_check, is_optional=True),
        around(f"{_UTILS}:DeferredStopCheck.finish", _deferred_end, is_optional=True),
        # With a static cache, generate compiles the model's call, inside which nothing can be timed.
        timed_result(
            "transformers.modeling_utils:PreTrainedModel.get_compiled_call",
            name=_phase,
            items=lambda *args, **kwargs: batch_of([*args, kwargs]) or 1,
            is_optional=True,
        ),
        timed("transformers.generation.streamers:BaseStreamer.put", name="stream text", stage=POSTPROCESSING),
    ]
