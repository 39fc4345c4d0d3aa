"""The timers that pipeinstr is compared with."""

import importlib.util
import logging
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from unittest import mock

PADDLEX = Path(sys.prefix, "peers", "paddlex")


def paddlex_benchmark(stage_view: bool = True) -> ModuleType:
    """A fresh copy of PaddleX's benchmark module, loaded without PaddleX, with one of its two views switched on."""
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


def other_timers(function):
    """`function` under each. Nothing is exported anywhere."""
    import codetiming
    import prometheus_client
    from opentelemetry.sdk.trace import TracerProvider

    return {
        "codetiming": codetiming.Timer("empty", logger=None)(function),
        "prometheus_client": prometheus_client.Histogram("empty", "", registry=None).time()(function),
        "OpenTelemetry SDK": TracerProvider().get_tracer("bench").start_as_current_span("empty")(function),
    }


@contextmanager
def viztracer_running():
    import viztracer

    tracer = viztracer.get_tracer() or viztracer.VizTracer(verbose=0, tracer_entries=100_000)
    tracer.start()
    yield
    tracer.stop()
    tracer.clear()
    threading.setprofile(None)  # or its hook stays on every later thread, and slows the other timers there
