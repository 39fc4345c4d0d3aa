"""Applies patches as their modules are imported. It never imports one itself."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.common.interrupts import raise_if_interrupt
from pipeinstr.hooks.changes import all_or_none
from pipeinstr.hooks.installed import has_module
from pipeinstr.hooks.main_script import MainScript
from pipeinstr.hooks.methods import CannotTime
from pipeinstr.hooks.misfits import attaching, misfit
from pipeinstr.hooks.patch import Patch
from pipeinstr.imports.finder import after_import
from pipeinstr.model.run import FIRED, NEVER_CALLED, NEVER_IMPORTED
from pipeinstr.record.recorder import Recorder


class Patcher:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._main_script = MainScript()

    def on_import(self, module_name: str, action: Callable[[Any], object], what: str) -> None:
        """Call `action` with the module. If it fails, its changes are taken back, and a note names `what`."""

        def run(module: ModuleType) -> None:
            with attaching(self.recorder, what):
                # A lazy module may have taken its place.
                self.recorder.as_own_time(action, sys.modules.get(module_name, module))

        after_import(module_name, run)

    def add(self, *patches: Patch, at_once: bool = False) -> None:
        """Apply these patches of one module, all or none.

        `at_once` says that the module is imported along with its package. Otherwise, the program may just not need it.
        """
        first = patches[0]
        if not all(patch.is_optional for patch in patches):
            self._expect(first.module_name, first.target, at_once)

        def apply(module: Any) -> None:
            for patch in patches:
                patch.apply(self.recorder, module)

        self.on_import(first.module_name, apply, first.target)

    def add_target(self, patch: Patch) -> None:
        """Like `add`, for one that the user named: what becomes of it is reported."""
        fates, target = self.recorder.targets, patch.target
        fates[target] = NEVER_IMPORTED

        def apply(module: Any) -> None:
            if fates[target] != FIRED:
                fates[target] = NEVER_CALLED
            try:
                with all_or_none():
                    patch.apply(self.recorder, module)
            except Exception as error:
                raise_if_interrupt(error)
                fates[target] = _why_not_timed(error)

        if self._main_script.is_called(patch.module_name):
            top_level_name = patch.qualname.partition(".")[0]
            self._main_script.on_definition(top_level_name, apply, partial(fates.__setitem__, target))
        if patch.module_name != "__main__":
            self.on_import(patch.module_name, apply, target)

    def _expect(self, module_name: str, what: str, at_once: bool) -> None:
        """Note it if the package turns out to lack a module that a patch waits for."""
        notes = self.recorder.unattached

        def check(_: Any) -> None:
            if module_name in sys.modules or module_name in notes:
                return
            if not has_module(module_name):
                notes[module_name] = misfit(what, f"it has no module {module_name}")
            elif at_once:
                notes[module_name] = misfit(what, f"it never imported {module_name}")
            else:
                return
            # It may yet come, from an importer that needs no files.
            self.on_import(module_name, lambda _: notes.pop(module_name, None), what)

        self.on_import(module_name.partition(".")[0], check, what)


def _why_not_timed(error: Exception) -> str:
    if isinstance(error, CannotTime):
        return str(error)
    missing = getattr(error, "name", None)
    if missing:  # Python's own message would blame a circular import
        return f"it did not match (there is no {missing})"
    return f"it did not match ({error})"
