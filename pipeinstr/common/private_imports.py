"""Lets pipeinstr use the standard library without changing what the program's own imports give.

A user may have an `email.py` or a `statistics.py`. If we imported that name first, the program would get our module in
place of its own. If we imported it later, we would run a file that the program never asked for. So inside `privately`,
a name of the standard library gives the standard library's module, whatever is on the path or in `sys.modules`. At the
end, the modules that this loaded are taken out of `sys.modules` again. If the program then imports one of those names,
and would have got that very file, it is given our module: there is never a second copy with classes of its own.

Every module of ours is imported privately, so only an import inside a function needs to ask for it.
"""

from __future__ import annotations

import os
import sys
from _frozen_importlib import BuiltinImporter, FrozenImporter  # `importlib` itself imports `warnings`
from _frozen_importlib_external import PathFinder

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_LIBRARY = os.path.dirname(os.__file__)
_LIBRARY_PATH = (_LIBRARY, *(entry for entry in sys.path if os.path.basename(entry) in ("lib-dynload", "DLLs")))
_LIBRARY_NAMES = sys.stdlib_module_names | {"org"}  # which `copy` and `pickle` try, in case this is Jython


class _PrivateImports:
    def __init__(self) -> None:
        self.is_on = False
        self._threads: list[int] = []  # one entry for each block that is open
        self._hidden: dict[str, ModuleType] = {}  # ours, while they are not in `sys.modules`
        self._set_aside: dict[str, ModuleType] = {}  # the user's, while a block is open
        self._before: set[str] = set()

    def turn_on(self) -> None:
        """A program that is frozen into one file has no folder for the standard library, and none of the user's."""
        self.is_on = os.path.isfile(os.path.join(_LIBRARY, "keyword.py"))

    def __enter__(self) -> None:
        self._threads.append(thread.get_ident())
        if self.is_on and len(self._threads) == 1:
            for name in _with_submodules(filter(_is_users_module, _LIBRARY_NAMES & sys.modules.keys())):
                self._set_aside[name] = sys.modules.pop(name)
            self._before = set(sys.modules)
            for name in self._hidden.keys() - self._before:
                sys.modules[name] = self._hidden.pop(name)

    def __exit__(self, *_: object) -> None:
        try:
            if self.is_on and len(self._threads) == 1:
                self._hide_what_was_loaded()
        finally:
            self._threads.remove(thread.get_ident())

    def is_open_here(self) -> bool:
        return self.is_on and thread.get_ident() in self._threads

    def find_in_library(self, name: str, path: object) -> ModuleSpec | None:
        """For an import inside a block. None if the name is not the standard library's."""
        if path is not None or name not in _LIBRARY_NAMES:
            return None
        spec = BuiltinImporter.find_spec(name) or FrozenImporter.find_spec(name)
        if (spec := spec or PathFinder.find_spec(name, _LIBRARY_PATH)) is None:  # it is for another system
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec

    def may_have(self, name: str) -> bool:
        return name in self._hidden or name in self._set_aside

    def module_for(self, spec: ModuleSpec) -> ModuleType | None:
        """The module that the program is about to import, if it is loaded already."""
        for modules in (self._set_aside, self._hidden):
            if spec.name in modules and _file_of(modules[spec.name]) == spec.origin:
                return modules[spec.name]
        return None

    def reveal(self, name: str) -> None:
        """The program has imported it, so its submodules and all that they import belong in `sys.modules` too."""
        for member in _with_submodules([name], self._hidden):
            module = self._hidden.pop(member, None)
            if module is not None and sys.modules.setdefault(member, module) is module:
                for imported in _names_used_by(module) & self._hidden.keys():
                    if "." not in imported and imported in self._hidden and not self._is_shadowed(imported):
                        self.reveal(imported)

    def _hide_what_was_loaded(self) -> None:
        new = {name for name in sys.modules.keys() - self._before if "." not in name} - {"pipeinstr"}
        ours = [name for name in new if _is_in_library(_file_of(sys.modules.get(name)))]
        # Another thread or another package may count on finding them, so then only those go that are in the way.
        other_packages = new - _LIBRARY_NAMES - {*ours, *sys.builtin_module_names}
        if other_packages or _has_other_threads():
            ours = [name for name in ours if name in self._set_aside or self._is_shadowed(name)]
        for name in _with_submodules(ours):
            self._hidden[name] = sys.modules.pop(name)
        sys.modules.update(self._set_aside)
        self._set_aside.clear()

    def _is_shadowed(self, name: str) -> bool:
        """Python adds the script's folder to the path only once it has started."""
        script = (sys.argv or [""])[0]
        folder = os.path.dirname(os.path.realpath(script)) if os.path.isfile(script) else ""
        path = sys.path if hasattr(sys.modules["__main__"], "__file__") else [folder, *sys.path]
        spec = PathFinder.find_spec(name, path)
        return spec is not None and spec.origin is not None and not spec.origin.startswith(_LIBRARY_PATH)


privately = _PrivateImports()


def is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path


def _file_of(module: Any) -> str:
    origin = getattr(getattr(module, "__spec__", None), "origin", None)
    return origin if type(origin) is str else ""


def _is_in_library(file: str) -> bool:
    return file.startswith(_LIBRARY_PATH) and not is_installed(file)


def _is_users_module(name: str) -> bool:
    file = _file_of(sys.modules.get(name))
    return os.path.isabs(file) and not file.startswith(_LIBRARY_PATH) and not is_installed(file)


def _with_submodules(names: Any, modules: dict[str, ModuleType] = sys.modules) -> list[str]:
    packages = set(names)
    if not packages:
        return []
    return [name for name in list(modules) if name.partition(".")[0] in packages]


def _names_used_by(module: ModuleType) -> set[str]:
    """Among them are the packages that it imports at its top level."""
    with ignoring(Exception):
        code = module.__spec__.loader.get_code(module.__spec__.name)  # type: ignore[union-attr]
        return {name.partition(".")[0] for name in code.co_names}
    return set()


def _has_other_threads() -> bool:
    return len(getattr(sys.modules.get("threading"), "_active", ())) > 1
