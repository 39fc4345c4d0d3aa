"""Remembers which GPU provider each onnxruntime session was asked for, since a session tells only what it uses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from pipeinstr.hooks.call import Call
from pipeinstr.hooks.patch import Patch
from pipeinstr.hooks.untimed_calls import around
from pipeinstr.model.evidence import ProviderFellBack

_ON_A_GPU = tuple(
    f"{name}ExecutionProvider" for name in ("CUDA", "Tensorrt", "NvTensorRTRTX", "ROCM", "MIGraphX", "Dml")
)
_ON_THE_CPU = {"CPUExecutionProvider", "AzureExecutionProvider"}
_asked_for: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def provider_patches() -> list[Patch]:
    return [
        around("onnxruntime:InferenceSession.__init__", _making),
        around("onnxruntime.capi.onnxruntime_inference_collection:Session.set_providers", _setting),
    ]


def fallback_of(session: Any, name: str) -> ProviderFellBack | None:
    provider = _asked_for.get(session)
    if not provider or not _ON_THE_CPU.issuperset(session.get_providers()):
        return None
    return ProviderFellBack(name, provider, provider in sys.modules["onnxruntime"].get_available_providers())


@contextmanager
def _making(_: Call, session: Any, /, *args: Any, **kwargs: Any) -> Iterator[Callable[[Any], None]]:
    yield lambda _: _remember(session, args[2] if len(args) > 2 else kwargs.get("providers"))


@contextmanager
def _setting(_: Call, session: Any, /, *args: Any, **kwargs: Any) -> Iterator[Callable[[Any], None] | None]:
    """onnxruntime calls this too, to fall back when a run fails."""
    providers = args[0] if args else kwargs.get("providers")
    is_fallback = providers is not None and providers is getattr(session, "_fallback_providers", None)
    yield None if is_fallback else lambda _: _remember(session, providers)


def _remember(session: Any, providers: Any) -> None:
    """Each is a name, or a name with its options. One that follows the CPU's would get no work anyway."""
    _asked_for[session] = ""
    for provider in providers if isinstance(providers, list | tuple) else ():
        name = provider[0] if isinstance(provider, tuple) else provider
        if name == "CPUExecutionProvider":
            return
        if name in _ON_A_GPU:
            _asked_for[session] = name
            return
