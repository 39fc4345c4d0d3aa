"""transformers `generate`: prefill against decode, and when each token was ready."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from pipeinstr.adapters.common import batch_of, model_name
from pipeinstr.adapters.torch_calls import modules_named
from pipeinstr.instrument.hook import BuiltInHook as Hook
from pipeinstr.instrument.hook import Call, Surround
from pipeinstr.model.labels import INFERENCE, POSTPROCESSING
from pipeinstr.record.core import Variable

_GENERATE = "transformers.generation.utils:GenerationMixin.generate"
_generating = Variable()  # how many calls of generate are running


def _name(model: Any, /, *_: Any, **__: Any) -> str:
    return model_name("generate", getattr(model, "name_or_path", None))


@contextmanager
def _generation(call: Call, model: Any, /, *args: Any, **kwargs: Any) -> Iterator[Callable[[Any], None]]:
    phases = iter(["prefill"])
    nesting = _generating.get() or 0
    try:
        _generating.set(nesting + 1)
        with modules_named(lambda module: next(phases, "decode") if module is model else None):
            yield lambda result: call.count("new tokens", 0 if nesting else _new_tokens(model, result, args, kwargs))
    finally:
        _generating.set(nesting)


@contextmanager
def _step(call: Call, /, *_: Any, **__: Any) -> Iterator[Callable[[Any], None]]:
    """The stopping criteria are asked once for each step's tokens, with a streamer or without. Drafts do not count."""
    yield lambda _: call.mark_item() if _generating.get() == 1 else None


def _new_tokens(model: Any, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
    """Up to and including each sequence's end token; what follows it is padding."""
    if model.config.is_encoder_decoder:
        prompt, default = kwargs.get("decoder_input_ids"), 1
    else:
        given = (*args[:1], kwargs.get("inputs"), kwargs.get("input_ids"))
        prompt, default = next((ids for ids in given if ids is not None), None), 0
    rows = getattr(result, "sequences", result)[:, default if prompt is None else prompt.shape[-1] :].tolist()
    config = kwargs.get("generation_config") or model.generation_config
    end, pad = (kwargs.get(name, getattr(config, name)) for name in ("eos_token_id", "pad_token_id"))
    ends = end if isinstance(end, list) else [end]
    for row in rows if pad not in ends else ():
        while row and row[-1] == pad:  # it was stopped by something else
            row.pop()
    return sum(next((at + 1 for at, token in enumerate(row) if token in ends), len(row)) for row in rows)


HOOKS = [
    Surround(_GENERATE, _generation),
    # An override may run the model before it generates, as Whisper does to detect the language.
    Surround(_GENERATE, lambda *_, **__: modules_named(lambda module: None), in_subclasses=True),
    Hook(_GENERATE, name=_name, stage=INFERENCE, items=lambda _, /, *args, **kwargs: batch_of([*args, kwargs]) or 1),
    Surround("transformers.generation.stopping_criteria:StoppingCriteriaList.__call__", _step),
    Hook("transformers.generation.streamers:BaseStreamer.put", name="stream text", stage=POSTPROCESSING),
]
