"""Finds the source that a process ran, and parses it. A file that has been edited since is not used."""

from __future__ import annotations

import ast
import os
import re
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import time
from pipeinstr.imports import source_files

_PARSED_AS = "pipeinstr-source"
_NO_WARNINGS = ("ignore", None, Warning, re.compile(_PARSED_AS), 0)
_CLOCK_SKEW_NS = 2_000_000_000


class SourceFiles:
    """Those of one process. `digests` are of what it imported, and it began at `began_ns` in Unix time."""

    def __init__(self, digests: Mapping[str, str], began_ns: int) -> None:
        self._digests, self._began_ns = digests, began_ns
        self._trees: dict[str, ast.AST | None] = {}
        self.changed: list[str] = []

    def tree_of(self, file: str) -> ast.AST | None:
        if file not in self._trees:
            text = self._text_of(file)
            self._trees[file] = _parsed(text) if text else None
        return self._trees[file]

    def _text_of(self, file: str) -> str | bytes | None:
        digest = self._digests.get(os.path.normpath(file))
        if digest in source_files.texts:
            return source_files.texts[digest]
        if text := source_files.cell_text(file):
            return text
        try:
            if not os.path.isfile(file):
                raise FileNotFoundError(file)
            with open(file, "rb") as stream:
                data, status = stream.read(), os.fstat(stream.fileno())
        except (OSError, ValueError):
            self.changed += [file] if digest else []
            return None
        if digest:
            is_same = source_files.digest_of(data) == digest
        else:  # `mv` and `cp -p` leave only the second of these times new. One in the future was not set by an edit
            times = status.st_mtime_ns, status.st_ctime_ns
            is_same = not any(self._began_ns < at < time.time_ns() + _CLOCK_SKEW_NS for at in times)
        self.changed += [] if is_same else [file]
        return data if is_same else None


@lru_cache(maxsize=64)
def _parsed(text: str | bytes) -> ast.AST | None:
    # Python has warned of this source once already. Not catch_warnings, which would hide other threads' warnings.
    filters: Any = warnings.filters
    filters.insert(0, _NO_WARNINGS)
    try:
        with ignoring(Exception):
            flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            return compile(text, _PARSED_AS, "exec", flags, dont_inherit=True)  # type: ignore[no-any-return]
    finally:
        with ignoring(ValueError):
            filters.remove(_NO_WARNINGS)
    return None
