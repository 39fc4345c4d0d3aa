"""Runs a function once a module has been imported, and leaves that module as it would be without us.

A library of such hooks would have to suit the program's own pins. TensorFlow 2.15 holds wrapt at 1.14, which leaves a
module with a loader that cannot read its data files or run it with `-m`, and holds a lock while hooks import.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from pipeinstr.stderr import warn_of_fault
from pipeinstr.unpatched import thread

# There is no lock, which a fork or a signal handler could find taken. Each change to these is a single step.
_waiting: dict[str, list[Callable[[Any], object]]] = {}
_searches: set[tuple[int, str]] = set()  # the thread and the module of each that is under way


_file_watcher: list[tuple[Callable[[str], bool], Callable[[str, str], object]]] = []


def watch_files(wants_folder: Callable[[str], bool], tell: Callable[[str, str], object]) -> bool:
    """Call `tell` with the name and the file of each module that is about to be imported. False if somebody does.

    Those of the standard library, and those in a package whose folder is not wanted, are left out.
    """
    if _file_watcher:
        return False
    _file_watcher.append((wants_folder, tell))
    _put_finder_first()
    return True


def _put_finder_first() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _is_watched(name: str, path: Any) -> bool:
    if not _file_watcher or name.partition(".")[0] in sys.stdlib_module_names:
        return False
    return path is None or (type(path) is list and bool(path) and _file_watcher[0][0](str(path[0])))


def after_import(name: str, hook: Callable[[Any], object]) -> None:
    """Call `hook` with the module: now if it is in `sys.modules`, else when its code has run. This imports nothing."""
    module = sys.modules.get(name)
    if module is not None:
        hook(module)
        return
    _put_finder_first()
    _waiting.setdefault(name, []).append(hook)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        """What the other finders say, with our loader in front. One of them may ask us again, as wrapt's does."""
        is_watched = _is_watched(name, path)
        if not (is_watched or name in _waiting) or (search := (thread.get_ident(), name)) in _searches:
            return None
        try:
            _searches.add(search)
            answers = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next((answer for answer in answers if answer is not None), None)
        finally:
            _searches.discard(search)
        if is_watched and type(file := getattr(spec, "origin", None)) is str:
            _file_watcher[0][1](name, file)
        loader: object = getattr(spec, "loader", None)
        if name in _waiting and spec is not None and hasattr(loader, "exec_module") and type(loader) is not _Loader:
            spec.loader = _Loader(name, loader)  # type: ignore[assignment]
        return spec


class _Loader:
    """Passes for the real loader until the module's code runs, since `find_spec` shows it to the program."""

    def __init__(self, name: str, loader: Any) -> None:
        vars(self).update(_hooked_name=name, _real=loader)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._real.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "exec_module":  # another hook's wrapper around ours, which calls the real one
            vars(self)[name] = value
        else:
            setattr(self._real, name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._real.__reduce_ex__(protocol)

    def exec_module(self, module: ModuleType) -> None:
        for owner, attribute in ((module, "__loader__"), (getattr(module, "__spec__", None), "loader")):
            if getattr(owner, attribute, None) is self:
                setattr(owner, attribute, self._real)
        self._real.exec_module(module)
        for hook in _waiting.pop(self._hooked_name, ()):
            try:
                hook(module)
            except Exception as error:  # which would fail the program's import
                warn_of_fault(f"hook {self._hooked_name}", error)

    # By this file name Python leaves the frame out of tracebacks, and skips it to find whom a module's warning is for.
    exec_module.__code__ = exec_module.__code__.replace(co_filename="<frozen importlib._bootstrap>")


_FINDER = _Finder()
