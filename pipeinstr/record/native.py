"""Loads the compiled recorder, unless it was not built or PIPEINSTR_PURE_PYTHON is on."""

from __future__ import annotations

import os
from importlib import import_module
from typing import Any

from pipeinstr.config import read_config


def _load() -> Any:
    if read_config({"PIPEINSTR_PURE_PYTHON": os.environ.get("PIPEINSTR_PURE_PYTHON", "")})[0].pure_python:
        return None
    try:
        return import_module("pipeinstr.record._native")
    except ImportError:
        return None


native = _load()
RECORDER = "python" if native is None else "compiled"


def share(**objects: object) -> None:
    """Give the compiled recorder the classes whose slots it reads, and the functions that it falls back on."""
    if native is not None:
        native.share(**objects)
