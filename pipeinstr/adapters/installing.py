"""Adapters: what to time in each known library. One is loaded only when the program imports its library."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from typing import Any

from pipeinstr.adapters import loading
from pipeinstr.adapters.table import ADAPTERS, ENTRY_POINT_GROUP, has_other_adapters
from pipeinstr.common.private_imports import privately
from pipeinstr.hooks.hook import Hook
from pipeinstr.hooks.misfits import noting_misfit, tested_versions
from pipeinstr.hooks.patcher import Patcher
from pipeinstr.instrument.web.requests import times_requests
from pipeinstr.record.recorder import Recorder

# These import every hooked module along with the package, so one that stays out is no longer used.
_NOT_LAZY = {"flask", "keras", "lightgbm", "onnxruntime", "rapidocr_onnxruntime", "sentence_transformers", "xgboost"}
# The oldest and the newest version that each package's adapters and loading hooks were tested with. They are put in
# place for any version, and one that does not fit becomes a note which names these. For the standard library, Python's.
TESTED_VERSIONS = {
    "asyncio": ("3.10", "3.14"),
    "concurrent": ("3.10", "3.14"),
    "urllib": ("3.10", "3.14"),
    "torch": ("2.13.0", "2.13.0"),
    "transformers": ("4.41.2", "5.27.1"),
    "tokenizers": ("0.19.1", "0.23.3"),
    "safetensors": ("0.8.0", "0.8.0"),
    "sentence_transformers": ("2.7.0", "6.3.0"),
    "onnxruntime": ("1.19.2", "1.32.0"),
    "rapidocr": ("3.10.0", "3.10.0"),
    "rapidocr_onnxruntime": ("1.4.4", "1.4.4"),
    "ultralytics": ("8.4.190", "8.4.190"),
    "diffusers": ("0.43.0", "0.43.0"),
    "joblib": ("1.6.0", "1.6.0"),
    "sklearn": ("1.6.1", "1.9.1"),
    "xgboost": ("2.1.4", "3.2.0"),
    "lightgbm": ("4.6.0", "4.7.0"),
    "keras": ("3.8.0", "3.16.0"),
    "jax": ("0.5.3", "0.10.2"),
    "openai": ("1.60.0", "3.76.1"),
    "starlette": ("1.11.2", "1.11.2"),
    "anyio": ("4.16.0", "4.16.0"),
    "fastapi": ("0.168.4", "0.168.4"),
    "litserve": ("0.2.19", "0.2.19"),
    "flask": ("3.1.3", "3.1.3"),
    "werkzeug": ("3.1.9", "3.1.9"),
    "django": ("5.2.20", "5.2.20"),
    "requests": ("2.28.2", "2.34.2"),
    "httpx": ("0.27.2", "0.29.0"),
    "httpx2": ("2.18.2", "2.18.2"),
    "huggingface_hub": ("0.23.5", "2.8.0"),
}


def install_hooks(recorder: Recorder) -> None:
    """Hook the known libraries under `auto`, and the user's targets."""
    patcher = Patcher(recorder)
    if recorder.config.auto:
        install_adapters(patcher)
    # Where two overlap, the later is outermost and wins.
    for target, stage in sorted(recorder.config.targets, key=lambda pair: pair[1] is not None):
        patcher.add_target(Hook(target, stage=stage))


def install_adapters(patcher: Patcher) -> None:
    tested_versions.update(TESTED_VERSIONS)
    for adapter, library in ADAPTERS.items():
        patcher.on_import(library, partial(_install_built_in, patcher, adapter), library)
    for package, hooks in loading.HOOKS_BY_PACKAGE.items():
        patcher.on_import(package, partial(_add_hooks, patcher, hooks), package)
    if not has_other_adapters():
        return
    entries: Iterable[Any] = ()
    with noting_misfit(patcher.recorder, f"the {ENTRY_POINT_GROUP} entry points"), privately:
        from importlib.metadata import entry_points

        entries = entry_points(group=ENTRY_POINT_GROUP)
    for entry in entries:
        patcher.on_import(entry.name, partial(_install_third_party, patcher, entry.load), entry.value)


def _install_built_in(patcher: Patcher, name: str, library: Any) -> None:
    adapter = import_module(f"pipeinstr.adapters.{name}")
    for_this_version = adapter.install(patcher.recorder, library) if hasattr(adapter, "install") else None
    on_requests = getattr(adapter, "REQUEST_HOOKS", ()) if times_requests(patcher.recorder) else ()
    for hook in (*getattr(adapter, "HOOKS", ()), *(for_this_version or ()), *on_requests):
        patcher.add(hook, at_once=ADAPTERS[name] in _NOT_LAZY)


def _add_hooks(patcher: Patcher, hooks: Iterable[Hook], _: Any) -> None:
    for hook in hooks:
        patcher.add(hook)


def _install_third_party(patcher: Patcher, load: Callable[[], Any], _: Any) -> None:
    for hook in load():
        if not isinstance(hook, Hook):
            raise TypeError(f"an adapter is a list of pipeinstr.Hook, and this holds a {type(hook).__name__}")
        patcher.add(hook)
