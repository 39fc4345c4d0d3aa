"""Loads files that were written for PyTorch's operator_benchmark, which registers their cases."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterable
from importlib.machinery import SourceFileLoader
from pathlib import Path

from pipeinstr.opbench import runner


def load_files(paths: Iterable[Path]) -> None:
    sys.modules["operator_benchmark"] = sys.modules["pipeinstr.opbench"]
    runner.is_loading_files = True
    distinct = dict.fromkeys(path.resolve(strict=True) for path in paths)
    for number, path in enumerate(distinct):
        _load(path, f"_pipeinstr_bench_{number}")


def _load(path: Path, name: str) -> None:
    if any(vars(module).get("__file__") == str(path) for module in list(sys.modules.values()) if module):
        return  # an earlier file imported it
    # PyTorch's own files import their neighbours through the folder above: `from pt import configs`.
    sys.path.insert(0, str(path.parent))
    sys.path.append(str(path.parent.parent))
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except Exception as error:
        raise ValueError(f"{path.name} could not be loaded: {type(error).__name__}: {error}") from None
