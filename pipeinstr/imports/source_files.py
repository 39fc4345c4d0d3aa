"""Remembers what the user's files held when they were imported, since they may be edited while the program runs.

Only a digest is ever written down. The text stays in memory, for the report that this process has made.
"""

from __future__ import annotations

import _imp
import os
import sys
from io import open_code

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.private_imports import is_installed
from pipeinstr.imports import finder

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MAX_KEPT_BYTES = 8_000_000
_MAX_FILES = 5000
_LIBRARY = os.path.dirname(os.__file__) + os.sep
_OWN = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))

digests: dict[str, str] = {}  # by normalised path. Empty for a file that has been imported with two contents
changes: list[tuple[str, str]] = []  # each change to those, in order
texts: dict[str, bytes] = {}  # by digest
_cells: dict[str, tuple[str, str]] = {}  # the text and the name of each, where they came from another process
_kept_bytes = 0
_has_distributions: dict[str, bool] = {}


def watch() -> None:
    """From now on, and for the script itself."""
    if finder.watch_files(_may_be_yours, _remember_module):
        script = getattr(sys.modules.get("__main__"), "__file__", None) or (sys.argv or [""])[0]
        with ignoring(OSError):
            if os.path.isfile(script):  # reading a pipe would take the script away from Python
                _remember(os.path.abspath(script))


def digest_of(text: bytes) -> str:
    return bytes(_imp.source_hash(0, text)).hex()


def _may_be_yours(folder: str) -> bool:
    return not is_installed(folder) and not folder.startswith((_LIBRARY, _OWN))


def _remember_module(name: str, file: str) -> None:
    if not file.endswith(".py") or not _may_be_yours(file):
        return
    root = os.path.dirname(file) if file.endswith("__init__.py") else file
    for _ in name.split("."):
        root = os.path.dirname(root)
    with ignoring(OSError):
        if root not in _has_distributions:
            _has_distributions[root] = any(entry.endswith(".dist-info") for entry in os.listdir(root))
        # A folder that pip has filled may hold thousands. Their times of change tell whether they were edited.
        if not _has_distributions[root]:
            _remember(os.path.normpath(file))


def _remember(file: str) -> None:
    global _kept_bytes
    if len(changes) >= _MAX_FILES or os.path.getsize(file) > _MAX_KEPT_BYTES:  # as a zipped program may be
        return
    with open_code(file) as stream:
        text = stream.read()
    digest = digest_of(text)
    if digests.get(file) in (digest, ""):
        return
    if file in digests:  # code from both contents may be running
        digest = ""
    elif _kept_bytes + len(text) <= _MAX_KEPT_BYTES:
        texts[digest] = text
        _kept_bytes += len(text)
    digests[file] = digest
    changes.append((file, digest))


def cell_text(file: str) -> str:
    """The source of a notebook's cell, or of other code that was given to `linecache` and is in no file."""
    if file in _cells:
        return _cells[file][0]
    entry = _linecache().get(file, ())
    return "".join(entry[2]) if len(entry) == 4 and entry[1] is None else ""


def cell_name(file: str) -> str:
    """`In[3]` for a notebook's cell, whose file is named by a hash. Any other file keeps its name."""
    if file in _cells:
        return _cells[file][1]
    with ignoring(Exception):
        shell = sys.modules["IPython.core.interactiveshell"].InteractiveShell  # `get_ipython` would import it
        if shell.initialized():
            return str(shell.instance().compile.format_code_name(file)[1])
    return file


def held() -> tuple[dict[str, bytes], dict[str, tuple[str, str]]]:
    """All the source that is only in this process's memory, for `take_over` in the one that reports for it."""
    files = [file for file in list(_linecache()) if type(file) is str and not file.startswith("<eval_with_key")]
    return dict(texts), {file: (text, cell_name(file)) for file in files if (text := cell_text(file))}


def take_over(source: tuple[dict[str, bytes], dict[str, tuple[str, str]]]) -> None:
    texts.update(source[0])
    _cells.update(source[1])


def _linecache() -> dict[str, Any]:
    return getattr(sys.modules.get("linecache"), "cache", {})
