"""`pipeinstr bench`: runs the operator benchmarks that some files register."""

from __future__ import annotations

import argparse
import importlib.util
import os
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # read when torch is imported

from pipeinstr import opbench
from pipeinstr.opbench import runner
from pipeinstr.opbench.flags import add_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help="files that register benchmarks")
    add_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    sys.modules["operator_benchmark"] = opbench
    runner._is_loading = True
    for number, path in enumerate(dict.fromkeys(path.resolve(strict=True) for path in arguments.files)):
        _load(path, f"_pipeinstr_bench_{number}")
    return runner._run(arguments)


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
