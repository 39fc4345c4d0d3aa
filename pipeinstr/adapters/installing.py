"""Puts the adapters and the user's targets in place. An adapter's code is loaded only along with its library."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

from pipeinstr.adapters.plugins import ENTRY_POINT_GROUP, has_other_adapters
from pipeinstr.adapters.table import ADAPTERS, Adapter
from pipeinstr.common.private_imports import privately
from pipeinstr.hooks.hook import Hook
from pipeinstr.hooks.misfits import noting_misfit, tested_versions
from pipeinstr.hooks.patch import Patch, Patches
from pipeinstr.hooks.patcher import Patcher
from pipeinstr.hooks.timed_calls import patch_for, timed
from pipeinstr.record.recorder import Recorder


def install_hooks(recorder: Recorder) -> None:
    """Hook the known libraries under `auto`, and the user's targets."""
    if recorder.config.auto:
        install_adapters(recorder)
    patcher = Patcher(recorder)
    # Where two overlap, the later is outermost and wins.
    for target, stage in sorted(recorder.config.targets, key=lambda pair: pair[1] is not None):
        patcher.add_target(timed(target, stage=stage))


def install_adapters(recorder: Recorder) -> None:
    """Ours, and those of other packages."""
    patcher = Patcher(recorder)
    for adapter in ADAPTERS:
        install_adapter(patcher, adapter)
    for entry in _plugins(recorder):
        patcher.on_import(entry.name, partial(_add_plugin, patcher, entry.load), entry.value)


def install_adapter(patcher: Patcher, adapter: Adapter) -> None:
    """Its row and each of its files fail on their own, and then change nothing."""
    tested_versions.update(adapter.tested_versions)
    for file in adapter.files:
        patcher.on_import(adapter.package, partial(_add_file, patcher, adapter, file), adapter.package)
    if adapter.predicts or adapter.trains or adapter.loads or adapter.constructors or adapter.steps:
        patcher.on_import(adapter.package, partial(_add_row, patcher, adapter), adapter.package)


def _add_file(patcher: Patcher, adapter: Adapter, file: str, package: ModuleType) -> None:
    module = import_module(f"pipeinstr.adapters.{file}")
    _add(patcher, module.patches(patcher.recorder, package), at_once=adapter.is_eager)


def _add_row(patcher: Patcher, adapter: Adapter, _: ModuleType) -> None:
    from pipeinstr.adapters.table_patches import patches_of

    _add(patcher, patches_of(adapter), at_once=adapter.is_eager)


def _add_plugin(patcher: Patcher, load: Callable[[], Any], _: ModuleType) -> None:
    hooks = list(load())
    for hook in hooks:
        if not isinstance(hook, Hook):
            raise TypeError(f"an adapter is a list of pipeinstr.Hook, and this holds a {type(hook).__name__}")
    _add(patcher, [patch_for(hook) for hook in hooks], at_once=False)


def _add(patcher: Patcher, patches: Patches, *, at_once: bool) -> None:
    for entry in patches:
        together = (entry,) if isinstance(entry, Patch) else entry
        patcher.add(*together, at_once=at_once)


def _plugins(recorder: Recorder) -> Iterable[Any]:
    """The entry points under which other packages have registered adapters."""
    if has_other_adapters():
        with noting_misfit(recorder, f"the {ENTRY_POINT_GROUP} entry points"), privately:
            from importlib.metadata import entry_points

            return entry_points(group=ENTRY_POINT_GROUP)
    return ()
