"""Turns a hook that does not fit the installed library into a note in the report."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from pipeinstr.common.interrupts import ignoring, raise_if_interrupt
from pipeinstr.common.private_imports import privately
from pipeinstr.hooks.changes import all_or_none
from pipeinstr.record.recorder import Recorder

tested_versions: dict[str, tuple[str, str]] = {}  # the oldest and the newest, by package. The adapters fill it


class noting_misfit:
    """Turns an error in a hook into a note. A class, since it is entered several times in each hooked call."""

    def __init__(self, recorder: Recorder, target: str) -> None:
        self._recorder = recorder
        self._target = target

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> bool:
        if error is None:
            return False
        raise_if_interrupt(error)
        cause = f"{type(error).__name__}: {str(error)[:200]}"
        if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
            cause = f"there is no {error.name}"  # Python's own message would blame a circular import
        self._note(misfit(self._target, cause))
        return True

    def _note(self, sentence: str) -> None:
        self._recorder.note(sentence)


class _noting_unattached(noting_misfit):
    def _note(self, sentence: str) -> None:
        self._recorder.unattached[self._target] = sentence


@contextmanager
def attaching(recorder: Recorder, target: str, *, is_part: bool = False) -> Iterator[None]:
    """The hook that the block puts in place is there whole, or else not at all and with a note."""
    with _noting_unattached(recorder, target), all_or_none(is_part=is_part):
        yield


def misfit(target: str, cause: str) -> str:
    return (
        f"The hook on {target} does not fit the installed version ({cause}), so some figures are missing. "
        f"{_versions(target)}Upgrade pipeinstr, or name the code with INFER_BENCHMARK_TARGETS."
    )


def _versions(target: str) -> str:
    """A sentence on the tested and the installed version of the target's package, or nothing if none was tested."""
    package = re.split("[.:]", target)[0]
    if package not in tested_versions:
        return ""
    oldest, newest = tested_versions[package]
    tested = oldest if oldest == newest else f"{oldest} to {newest}"
    if package in sys.stdlib_module_names:
        return f"It is tested with Python {tested}, and this is {sys.version.split()[0]}. "
    return f"It is tested with {package} {tested}, and this is {_installed_version(package)}. "


def _installed_version(package: str) -> str:
    with ignoring(Exception), privately:
        from importlib.metadata import version

        return str(getattr(sys.modules.get(package), "__version__", None) or version(package))
    return "an unknown version"
