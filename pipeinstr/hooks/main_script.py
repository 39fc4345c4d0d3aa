"""Reaches what the running script defines. No import hook sees it, so its top level is traced until it has."""

from __future__ import annotations

import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

_MAIN_NAMES = ("__main__", "__mp_main__")
_HOMES = (sys.prefix, sys.base_prefix)
_NOT_DEFINED = "the script does not define it at its top level"
_REMEDY = ". Move it to a module, or decorate it"


class _Namespace:
    """A frame's globals, as attributes."""

    def __init__(self, variables: dict[str, Any]) -> None:
        self.__dict__ = variables


class MainScript:
    def __init__(self) -> None:
        self._waiting: list[tuple[str, Callable[[Any], None]]] = []
        self._explainers: list[Callable[[str], None]] = []

    def is_called(self, module_name: str) -> bool:
        arguments = sys.argv or [""]
        script = sys.orig_argv[-len(arguments)] if arguments[0] == "-m" else Path(arguments[0]).stem
        return module_name in ("__main__", script)

    def on_definition(self, name: str, action: Callable[[Any], None], explain: Callable[[str], None]) -> None:
        """`explain` is given the reason why `action` has not run, in case it never does."""
        if sys.gettrace() not in (None, self._on_call):  # we must not take it from them
            explain(f"a debugger or coverage holds Python's trace hook, which finds the script's functions{_REMEDY}")
            return
        explain(_NOT_DEFINED)
        self._explainers.append(explain)
        self._waiting.append((name, action))
        frame: FrameType | None = sys._getframe()
        while frame is not None and not _is_top_level(frame):
            frame = frame.f_back
        sys.settrace(self._on_call)
        if frame is not None:  # the script is running already, and imported pipeinstr itself
            frame.f_trace = self._on_call(frame, "call", None)

    def _on_call(self, frame: FrameType, event: str, _: object) -> Any:
        if not _is_top_level(frame) or "spawn_main" in frame.f_code.co_names:
            return None
        script = Path(frame.f_code.co_filename).absolute()
        called = script.parent.name if script.stem == "__main__" else script.stem
        reason = f"{_NOT_DEFINED} (Python's main script is {called})"
        if _is_installed(script):
            reason = f"Python's main script is {called}, and the functions of a script that it runs are not seen"
            reason += _REMEDY
        for explain in self._explainers:
            explain(reason)
        self._explainers.clear()
        self._waiting = [(name, action) for name, action in self._waiting if name in frame.f_code.co_names]
        return self._on_line(frame, event, None)

    def _on_line(self, frame: FrameType, event: str, _: object) -> Any:
        waiting, self._waiting = self._waiting, []
        for name, action in waiting:
            if frame.f_globals.get(name) is not None:
                action(_Namespace(frame.f_globals))
            else:
                self._waiting.append((name, action))
        if self._waiting and event != "return":
            return self._on_line
        sys.settrace(None)
        frame.f_trace = None
        return None


def _is_installed(script: Path) -> bool:
    is_at_home = any(script.is_relative_to(Path(home, folder)) for home in _HOMES for folder in ("bin", "lib"))
    return is_at_home or not {"site-packages", "dist-packages"}.isdisjoint(script.parts)


def _is_top_level(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") in _MAIN_NAMES
