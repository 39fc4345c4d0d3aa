"""Memory, report time, the error of a reported mean, and import time, beside PaddleX's module."""

import statistics
import subprocess
import sys
import time
import tracemalloc

from peers import paddlex_benchmark

from pipeinstr import ENTRY_POINT_NAME, Benchmark

CALLS_PER_ITERATION = 4
RECORDERS = {"pipeinstr": lambda: Benchmark(True), "PaddleX": lambda: paddlex_benchmark().benchmark}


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


def print_memory_and_report_time(name, recorder):
    run, done = pipeline(recorder), 0
    tracemalloc.start()
    for calls in (60_000, 600_000, 1_000_000, 10_000_000):
        run(calls - done)
        done = calls
        print(f"{name}: holds {tracemalloc.get_traced_memory()[0] / 1e6:.2f} MB after {calls:,} calls")
    tracemalloc.stop()
    for calls in (1_000_000, 10_000_000):
        recorder.reset()
        run(calls)
        start = time.perf_counter()
        if isinstance(recorder, Benchmark):
            str(recorder.report())
        else:
            recorder.gather(1)
        print(f"{name}: reports in {time.perf_counter() - start:.3f} s after {calls:,} calls")


def print_error_of_mean(name, recorder, length_ns, calls):
    """Against the time that the loop itself saw pass."""
    seen = []

    @recorder.timeit_with_options("busy")
    def busy():
        start = time.perf_counter_ns()
        while (elapsed := time.perf_counter_ns() - start) < length_ns:
            pass
        seen.append(elapsed)

    recorder.timeit_with_options(ENTRY_POINT_NAME)(lambda: [busy() for _ in range(calls)])()
    reported = next(times for key, times in recorder.logs.items() if key.startswith("busy"))
    error = statistics.fmean(reported) * 1e6 / statistics.fmean(seen) - 1
    print(f"{name}: the mean of a {length_ns / 1000:g} us loop is off by {error:+.2%}")


def import_ms(module):
    code = f"import time; start = time.perf_counter(); import {module}; print(time.perf_counter() - start)"
    return 1000 * statistics.median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(11))


def main():
    str(Benchmark(True).report())  # so that imports count for neither
    for name, make in RECORDERS.items():
        print_memory_and_report_time(name, make())
        for length_ns in (10_000, 1_000_000):
            print_error_of_mean(name, make(), length_ns, calls=1000)
    print(f"import pipeinstr, flags off: {import_ms('pipeinstr'):.1f} ms; import json: {import_ms('json'):.1f} ms")


if __name__ == "__main__":
    main()
