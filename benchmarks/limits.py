"""Memory growth, report time and import time, beside PaddleX's module."""

import statistics
import subprocess
import sys
import time
import tracemalloc

from peers import paddlex_benchmark

from pipeinstr import ENTRY_POINT_NAME, Benchmark

CALLS_PER_ITERATION = 4


def pipeline(recorder):
    steps = [recorder.timeit_with_options(name)(lambda: None) for name in ("pre", "infer", "post")]

    @recorder.timeit_with_options(ENTRY_POINT_NAME)
    def predict():
        for step in steps:
            step()

    def run(calls):
        for _ in range(calls // CALLS_PER_ITERATION):
            predict()

    return run


def growth_mb(recorder):
    run = pipeline(recorder)
    tracemalloc.start()
    run(60_000)
    before = tracemalloc.get_traced_memory()[0]
    run(540_000)
    after = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return (after - before) / 1e6


def report_seconds(recorder, calls):
    pipeline(recorder)(calls)
    start = time.perf_counter()
    str(recorder.report()) if isinstance(recorder, Benchmark) else recorder.gather(1)
    return time.perf_counter() - start


def import_ms(module):
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return 1000 * statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(11))


def main():
    for name, make in (("pipeinstr", lambda: Benchmark(True)), ("PaddleX", lambda: paddlex_benchmark().benchmark)):
        print(f"{name}: grows {growth_mb(make()):.2f} MB from 60,000 to 600,000 calls")
        print(f"{name}: reports in {report_seconds(make(), 10_000_000):.3f} s after 10 million calls")
    print(f"import pipeinstr, flags off: {import_ms('pipeinstr'):.1f} ms; import json: {import_ms('json'):.1f} ms")


if __name__ == "__main__":
    main()
