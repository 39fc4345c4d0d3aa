"""Time added to an empty function by pipeinstr and its peers, interleaved in one run."""

import statistics
import time

from peers import paddlex_benchmark
from prettytable import PrettyTable

from pipeinstr import Benchmark

CALLS, ROUNDS = 20_000, 31


def empty():
    pass


def two_clocks(function):
    clock, samples = time.perf_counter_ns, []

    def wrapper(*args, **kwargs):
        start = clock()
        result = function(*args, **kwargs)
        samples.append(clock() - start)
        return result

    return wrapper


def loop(function):
    for _ in range(CALLS):
        function()


def ns_per_call(run, function):
    start = time.perf_counter_ns()
    run(function)
    return (time.perf_counter_ns() - start) / CALLS


def main():
    ours, paddlex = Benchmark(True), paddlex_benchmark().benchmark
    cases = {
        "empty": lambda: ns_per_call(loop, empty),
        "two clocks by hand": lambda: ns_per_call(loop, two_clocks(empty)),
        "PaddleX": lambda: (paddlex.reset(), ns_per_call(loop, paddlex.timeit(empty)))[1],
        "pipeinstr, inside an entry point": lambda: ns_per_call(ours.timeit(loop), ours.timeit(empty)),
        "pipeinstr, outermost": lambda: ns_per_call(loop, ours.timeit(empty)),
    }
    rounds = [{name: case() for name, case in cases.items()} for _ in range(ROUNDS)]
    added = {name: statistics.median(times[name] - times["empty"] for times in rounds) for name in list(cases)[1:]}
    table = PrettyTable(["Timer", "Added (ns)", "x by hand", "x PaddleX"], align="r")
    for name, ns in added.items():
        table.add_row([name, f"{ns:.0f}", f"{ns / added['two clocks by hand']:.2f}", f"{ns / added['PaddleX']:.2f}"])
    print(table)


if __name__ == "__main__":
    main()
