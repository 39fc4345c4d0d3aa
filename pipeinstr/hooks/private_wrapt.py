"""Our own copy of wrapt's functions that resolve and patch by name. It is loaded by the first hook.

`import wrapt` would not do. The program may want another wrapt, or set WRAPT_DISABLE_EXTENSIONS before it imports one.
And wrapt 2 imports asyncio, ssl and logging, which is slow, comes before gevent has patched them, and may come in the
middle of the program's own import of one of them. So this module poses as the package, and loads only its `patches`.
"""

from __future__ import annotations

import os
import sys
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from pipeinstr.common.private_imports import is_installed

__path__: list[str] = []
_BESIDE_US = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def resolve(root: Any, path: str) -> Any:
    """The value at a dotted path. If there is none, Python's own AttributeError says which name is missing."""
    value = root
    for name in path.split("."):
        value = _attribute(value, name)
    return value


def _attribute(owner: Any, name: str) -> Any:
    # wrapt would import the module that a string names, and give a class's descriptor in place of its value.
    if isinstance(owner, str | type):
        return getattr(owner, name)
    resolve_path = _patches().resolve_path
    try:
        _, _, value = resolve_path(owner, name)
    except AttributeError as error:
        cause = error.__cause__
        if isinstance(cause, AttributeError):  # wrapt 2 has put its own error in front
            raise cause from None
        raise
    return value


def apply_patch(owner: Any, name: str, value: Any) -> None:
    _patches().apply_patch(owner, name, value)


@cache
def _patches() -> Any:
    __path__[:] = _find_package()
    # Without its compiled proxies wrapt takes those in Python, so we share no state with the program's copy.
    sys.modules.setdefault(f"{__name__}._wrappers", ModuleType("_wrappers"))
    # Its import hooks bring importlib.metadata and some 40 other modules, and we have our own.
    sys.modules.setdefault(f"{__name__}.importer", _UnusedModule("importer"))
    patches = import_module(f"{__name__}.patches")
    sys.modules.pop(f"{__name__}.importer", None)  # a program that searches its modules would find any name in it
    return patches


def _find_package() -> list[str]:
    """The installed wrapt, rather than anything of that name among the user's files. This runs none of it."""
    folders = [entry for entry in sys.path if type(entry) is str]
    installed_first = sorted(folders, key=lambda folder: not is_installed(folder))
    for folder in (_BESIDE_US, *installed_first):
        spec = PathFinder.find_spec("wrapt", [folder])
        if spec is None or spec.origin is None or spec.submodule_search_locations is None:
            continue
        locations = list(spec.submodule_search_locations)
        if PathFinder.find_spec("patches", locations) is not None:  # which came in 1.16
            return locations
    raise ModuleNotFoundError("pipeinstr needs wrapt 1.16 or later: pip install --upgrade wrapt")


class _UnusedModule(ModuleType):
    """Gives None for whatever is imported from it."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)
