"""Time added to an empty function by each form of pipeinstr and by its peers, interleaved in one run.

pipeinstr runs as users have it: the global benchmark, switched on by the environment, with torch imported. The Python
recorder and a worker need processes of their own, which take their turn in each round. Pass `quick` to skip the peers
that are slow.
"""

import os
import statistics
import subprocess
import sys
import threading
import time

os.environ |= {"INFER_BENCHMARK": "1", "INFER_BENCHMARK_TARGETS": "hooked:function,hooked:Model.method"}

import hooked
import torch
from peers import other_timers, paddlex_benchmark, viztracer_running
from prettytable import PrettyTable

from pipeinstr import Benchmark, benchmark

CALLS, ROUNDS, THREADS, LEVELS = 20_000, 41, 8, 10
BY_HAND, INSIDE, OUTERMOST = "two clocks, by hand", "a call inside an entry point", "an outermost call"


def empty():
    pass


def items():
    for _ in range(CALLS):
        yield


def passed_on(source):
    for item in source:  # noqa: UP028
        yield item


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
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def nested(timed):
    function = timed("level 0")(empty)
    for level in range(1, LEVELS):
        function = timed(f"level {level}")(lambda inner=function: inner())
    return function


def elapsed(run, *arguments):
    start = time.perf_counter_ns()
    run(*arguments)
    return time.perf_counter_ns() - start


def added(function, run=loop, calls=CALLS, untimed=empty):
    return (elapsed(run, function, calls) - elapsed(loop, untimed, calls)) / calls


def counts():
    benchmark.count("things")


def block():
    with benchmark.span("block"):
        pass


def our_cases():
    timeit, with_options, paused = benchmark.timeit, benchmark.timeit_with_options, Benchmark(True)
    paused.stop_timing()
    entry, timed, read, post = timeit(loop), timeit(empty), timeit(items), timeit(passed_on)
    deep, plain_deep = nested(with_options), nested(lambda name: lambda function: function)

    def inside(function, untimed=empty):
        return lambda: added(function, entry, untimed=untimed)

    def per_item(run, timed_items, untimed_items=items):
        return lambda: (elapsed(run, timed_items) - elapsed(drain, untimed_items)) / CALLS

    return {
        INSIDE: inside(timed),
        OUTERMOST: lambda: added(timed),
        "with stage=": inside(with_options("staged", stage="inference")(empty)),
        "with items=4": inside(with_options("four", items=4)(empty)),
        "through a target: a function": inside(hooked.function),
        "through a target: a method": inside(hooked.Model().method, hooked.Model().untimed),
        "with an items function": inside(with_options("sized", items=lambda: 4)(empty)),
        "a call that also counts": inside(timeit(counts)),
        "with span": inside(block),
        "a resume of a generator": per_item(timeit(drain), read),
        "a resume of an outermost generator": per_item(drain, read),
        "an item through post(read())": per_item(drain, lambda: post(read()), lambda: passed_on(items())),
        "paused": lambda: added(paused.timeit(empty)),
        f"a call on one of {THREADS} threads": lambda: (
            (elapsed(in_threads, entry, timed) - elapsed(in_threads, loop, empty)) / CALLS / THREADS
        ),
        f"a call in a chain {LEVELS} deep": lambda: (
            (elapsed(entry, deep, CALLS // LEVELS) - elapsed(loop, plain_deep, CALLS // LEVELS)) / CALLS
        ),
    }


def under_viztracer():
    untraced = elapsed(loop, empty)
    with viztracer_running():
        return (elapsed(loop, empty) - untraced) / CALLS


def serve_as_child():
    cases = our_cases()
    for line in sys.stdin:
        print(cases[line.strip()](), flush=True)
    benchmark.reset()


def child(**variables):
    """Without PIPEINSTR_LAUNCH it is a launch of its own, and with it a worker of this one."""
    environment = {name: value for name, value in (os.environ | variables).items() if value}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, __file__, "child"], env=environment, **pipes)


def ask(process, case):
    print(case, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main(is_quick):
    if hasattr(os, "sched_setaffinity"):  # cores differ in speed from moment to moment, so all cases get the same one
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with child() as worker, child(PIPEINSTR_PURE_PYTHON="1", PIPEINSTR_LAUNCH="") as pure:
        paddlex = paddlex_benchmark().benchmark
        cases = {
            BY_HAND: lambda: added(two_clocks(empty)),
            **our_cases(),
            f"{OUTERMOST} in a worker": lambda: ask(worker, OUTERMOST),
            **{f"Python recorder: {case}": lambda case=case: ask(pure, case) for case in (INSIDE, OUTERMOST)},
            "PaddleX": lambda: paddlex.reset() or added(paddlex.timeit(empty)),
        }
        if not is_quick:
            peers = other_timers(empty) | {"record_function": torch.profiler.record_function("empty")(empty)}
            cases["VizTracer"] = under_viztracer
            cases |= {name: lambda timed=timed: added(timed, calls=CALLS // 10) for name, timed in peers.items()}
        rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS)]
    benchmark.reset()

    table = PrettyTable(["Timer", "Added (ns)", "x by hand"], align="l")
    for name in cases:
        ratio = statistics.median(times[name] / times[BY_HAND] for times in rounds)
        table.add_row([name, f"{statistics.median(times[name] for times in rounds):.0f}", f"{ratio:.2f}"])
    print(table)


if __name__ == "__main__":
    if sys.argv[1:] == ["child"]:
        serve_as_child()
    else:
        main(is_quick=sys.argv[1:] == ["quick"])
