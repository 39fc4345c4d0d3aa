"""Loads PaddleX's benchmark module, which `make test` installs under the virtual environment, without PaddleX."""

import importlib.util
import logging
import sys
from pathlib import Path
from types import ModuleType
from unittest import mock

PADDLEX = Path(sys.prefix, "peers", "paddlex")


def paddlex_benchmark(stage_view: bool = True) -> ModuleType:
    """A fresh copy of the module, with either its stage view or its call-tree view switched on."""
    flags = mock.Mock(
        INFER_BENCHMARK=stage_view,
        PIPELINE_BENCHMARK=not stage_view,
        INFER_BENCHMARK_OUTPUT_DIR=None,
        INFER_BENCHMARK_USE_CACHE_FOR_READ=False,
    )
    stand_ins = {"paddlex": mock.Mock(), "paddlex.utils": mock.Mock(logging=logging), "paddlex.utils.flags": flags}
    spec = importlib.util.spec_from_file_location(
        "paddlex.inference.utils.benchmark", PADDLEX / "inference/utils/benchmark.py"
    )
    module = importlib.util.module_from_spec(spec)
    sys.modules.update(stand_ins)
    try:
        spec.loader.exec_module(module)
    finally:
        for name in stand_ins:
            del sys.modules[name]
    return module
