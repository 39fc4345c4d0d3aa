"""Our one finder. It runs a function once a module has been imported, and leaves that module as it would be without us.

wrapt's import hooks would not do. They must be registered as Python starts, where importing wrapt would load much of
the standard library, and they cannot import our own modules privately.
"""

from __future__ import annotations

import sys

from pipeinstr.common.forwarding import Forwarding
from pipeinstr.common.private_imports import privately
from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.common.unpatched import thread

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# There is no lock, which a fork or a signal handler could find taken. Each change to these is a single step.
_waiting: dict[str, list[Callable[[Any], object]]] = {}
_running: set[str] = set()  # the hooked modules whose code, or whose hooks, are running
_searches: set[tuple[int, str]] = set()  # the thread and the module of each that is under way
_file_watcher: list[tuple[Callable[[str], bool], Callable[[str, str], object]]] = []


def install() -> None:
    """From now on, our own modules are imported privately."""
    privately.turn_on()
    _put_finder_first()


def after_import(name: str, hook: Callable[[Any], object]) -> None:
    """Call `hook` with the module: now if it has been imported, else when its code has run. This imports nothing."""
    module = sys.modules.get(name)
    if module is not None and name not in _running:
        hook(module)
        return
    _put_finder_first()
    _waiting.setdefault(name, []).append(hook)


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
    if path is None:  # it is in no package
        return True
    wants_folder, _ = _file_watcher[0]
    return type(path) is list and bool(path) and wants_folder(str(path[0]))


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        """What the other finders say, with a loader of ours in front where there is something to do."""
        is_ours = privately.is_on and name.startswith("pipeinstr.")
        is_private = privately.is_open_here()
        is_watched = _is_watched(name, path)
        may_be_loaded = not is_private and privately.may_have(name)
        spec = privately.find_in_library(name, path) if is_private else None
        if spec is None and (is_ours or is_watched or may_be_loaded or name in _waiting):
            spec = _ask_other_finders(name, path, target)
        if spec is None or not hasattr(spec.loader, "exec_module") or issubclass(type(spec.loader), _Loader):
            return spec
        if is_watched and type(spec.origin) is str:
            _, tell = _file_watcher[0]
            tell(name, spec.origin)
        loader: Any = spec.loader
        if is_ours:
            loader = _PrivateLoader(name, loader)
        elif may_be_loaded and (module := privately.module_for(spec)) is not None:
            loader = _RevealingLoader(name, loader, module)
        elif name in _waiting:
            loader = _Loader(name, loader)
        spec.loader = loader
        return spec


def _ask_other_finders(name: str, path: Any, target: ModuleType | None) -> ModuleSpec | None:
    """One of them may ask us again, as wrapt's does."""
    search = thread.get_ident(), name
    if search in _searches:
        return None
    try:
        _searches.add(search)
        for finder in sys.meta_path:
            find = None if finder is _FINDER else getattr(finder, "find_spec", None)
            if find is not None and (spec := find(name, path, target)) is not None:
                return spec  # type: ignore[no-any-return]
        return None
    finally:
        _searches.discard(search)


class _Loader(Forwarding):
    """Passes for the real loader until the module's code runs, since `find_spec` shows it to the program."""

    def __init__(self, name: str, loader: Any) -> None:
        vars(self).update(_hooked_name=name, __wrapped__=loader)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "exec_module":  # another hook's wrapper around ours, which calls the real one
            vars(self)[name] = value
        else:
            setattr(self.__wrapped__, name, value)

    def exec_module(self, module: ModuleType) -> None:
        self._step_aside(module)
        name = self._hooked_name
        try:
            _running.add(name)
            self.__wrapped__.exec_module(module)
            _run_hooks(name, module)
        finally:
            _running.discard(name)

    def _step_aside(self, module: ModuleType) -> None:
        for owner, attribute in ((module, "__loader__"), (getattr(module, "__spec__", None), "loader")):
            if getattr(owner, attribute, None) is self:
                setattr(owner, attribute, self.__wrapped__)

    # By this file name Python leaves the frame out of tracebacks, and skips it to find whom a module's warning is for.
    exec_module.__code__ = exec_module.__code__.replace(co_filename="<frozen importlib._bootstrap>")


def _run_hooks(name: str, module: ModuleType) -> None:
    """A hook may add further hooks on the same module."""
    while hooks := _waiting.pop(name, None):
        for hook in hooks:
            try:
                hook(module)
            except Exception as error:  # which would fail the program's import
                warn_of_fault(f"hook {name}", error)


class _PrivateLoader(_Loader):
    def exec_module(self, module: ModuleType) -> None:
        self._step_aside(module)
        with privately:
            self.__wrapped__.exec_module(module)


class _RevealingLoader(_Loader):
    """Gives the program a module that we have loaded already."""

    def __init__(self, name: str, loader: Any, module: ModuleType) -> None:
        vars(self).update(_hooked_name=name, __wrapped__=loader, _module=module, _spec=module.__spec__)

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module  # type: ignore[no-any-return]

    def exec_module(self, module: ModuleType) -> None:
        module.__spec__ = self._spec
        privately.reveal(self._hooked_name)


_FINDER = _Finder()
