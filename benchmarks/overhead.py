"""Time added to an empty function by pipeinstr and its peers, interleaved in one run, with torch imported.

The Python recorder cannot share a process with the compiled one, so a child process takes its turn in each round.
"""

import os
import statistics
import subprocess
import sys
import threading
import time

import torch
from peers import other_timers, paddlex_benchmark, viztracer_running
from prettytable import PrettyTable

from pipeinstr import Benchmark

CALLS, ROUNDS, THREADS, LEVELS = 20_000, 41, 8, 10
BY_HAND, PADDLEX, INSIDE = "two clocks, by hand", "PaddleX", "pipeinstr: inside an entry point"
PURE = "pipeinstr, Python recorder: inside an entry point", "pipeinstr, Python recorder: outermost"
TARGETS = {  # the most that each may add, as a multiple of which other
    INSIDE: (1.3, BY_HAND),
    "pipeinstr: outermost": (2.5, BY_HAND),
    "pipeinstr: a generator resume": (2, BY_HAND),
    "pipeinstr: paused": (0.7, BY_HAND),
    f"pipeinstr: {THREADS} threads": (1.3, INSIDE),
    f"pipeinstr: {LEVELS} levels deep": (1.3, INSIDE),
    PURE[0]: (1.5, PADDLEX),
}


def empty():
    pass


def items():
    for _ in range(CALLS):
        yield


def loop(function, calls=CALLS):
    for _ in range(calls):
        function()


def drain(generator_function):
    for _ in generator_function():
        pass


def two_clocks(function):
    clock, samples = time.perf_counter_ns, []

    def wrapper(*args, **kwargs):
        start = clock()
        result = function(*args, **kwargs)
        samples.append(clock() - start)
        return result

    return wrapper


def in_threads(run, function):
    threads = [threading.Thread(target=run, args=(function,)) for _ in range(THREADS)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()


def nested(timed):
    function = timed("level 0")(empty)
    for level in range(1, LEVELS):
        function = timed(f"level {level}")(lambda inner=function: inner())
    return function


def elapsed(run, *arguments):
    start = time.perf_counter_ns()
    run(*arguments)
    return time.perf_counter_ns() - start


def added(function, run=loop, calls=CALLS):
    return (elapsed(run, function, calls) - elapsed(loop, empty, calls)) / calls


def our_cases():
    ours, paused = Benchmark(True), Benchmark(True)
    paused.stop_timing()
    entry, timed = ours.timeit(loop), ours.timeit(empty)
    deep, plain_deep = nested(ours.timeit_with_options), nested(lambda name: lambda function: function)
    return {
        INSIDE: lambda: added(timed, entry),
        "pipeinstr: outermost": lambda: added(timed),
        "pipeinstr: a generator resume": lambda: (
            (elapsed(ours.timeit(drain), ours.timeit(items)) - elapsed(drain, items)) / CALLS
        ),
        "pipeinstr: a resume of an outermost generator": lambda: (
            (elapsed(drain, ours.timeit(items)) - elapsed(drain, items)) / CALLS
        ),
        "pipeinstr: paused": lambda: added(paused.timeit(empty)),
        f"pipeinstr: {THREADS} threads": lambda: (
            (elapsed(in_threads, entry, timed) - elapsed(in_threads, loop, empty)) / CALLS / THREADS
        ),
        f"pipeinstr: {LEVELS} levels deep": lambda: (
            (elapsed(entry, deep, CALLS // LEVELS) - elapsed(loop, plain_deep, CALLS // LEVELS)) / CALLS
        ),
    }


def under_viztracer():
    untraced = elapsed(loop, empty)
    with viztracer_running():
        return (elapsed(loop, empty) - untraced) / CALLS


def serve_as_child():
    cases = list(our_cases().values())
    for line in sys.stdin:
        print(cases[int(line)](), flush=True)


def main():
    if hasattr(os, "sched_setaffinity"):  # cores differ in speed from moment to moment, so all cases get the same one
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, __file__, "child"], env=os.environ | {"PIPEINSTR_PURE_PYTHON": "1"}, **pipes
    ) as child:

        def ask_child(case):
            print(case, file=child.stdin, flush=True)
            return float(child.stdout.readline())

        paddlex = paddlex_benchmark().benchmark
        peers = other_timers(empty) | {"record_function": torch.profiler.record_function("empty")(empty)}
        cases = {
            BY_HAND: lambda: added(two_clocks(empty)),
            **our_cases(),
            **{name: lambda number=number: ask_child(number) for number, name in enumerate(PURE)},
            PADDLEX: lambda: paddlex.reset() or added(paddlex.timeit(empty)),
            "VizTracer": under_viztracer,
            **{name: lambda timed=timed: added(timed, calls=CALLS // 10) for name, timed in peers.items()},
        }
        rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS)]

    def ratio(name, other):
        return statistics.median(times[name] / times[other] for times in rounds)

    table = PrettyTable(["Timer", "Added (ns)", "x by hand", "Target"], align="l")
    for name in cases:
        verdict = ""
        if name in TARGETS:
            most, other = TARGETS[name]
            found = ratio(name, other)
            verdict = f"{'met' if found <= most else 'MISSED'}: {found:.2f} x {other}, at most {most}"
        table.add_row(
            [name, f"{statistics.median(t[name] for t in rounds):.0f}", f"{ratio(name, BY_HAND):.2f}", verdict]
        )
    print(table)


if __name__ == "__main__":
    serve_as_child() if sys.argv[1:] == ["child"] else main()
