"""opbench's latency beside torch.utils.benchmark.Timer's, on the same tensors, in interleaved rounds."""

import runpy
import statistics
from pathlib import Path

import torch
from torch.utils.benchmark import Timer

from pipeinstr.opbench import measuring
from pipeinstr.opbench.base import NO_GRADIENTS
from pipeinstr.opbench.cases import registered

ROUNDS, SECONDS = 15, 0.05
STATEMENTS = {"add": "torch.add(a, b)", "matmul": "torch.matmul(a, b)", "softmax": "torch.softmax(x, -1)"}


def main():
    runpy.run_path(str(Path(__file__).parents[1] / "examples/operators.py"))
    for threads in (1, 2):
        torch.set_num_threads(threads)
        for case in (case for case in registered if case.device == "cpu" and not case.backward):
            module = case.build(NO_GRADIENTS)
            step, devices = measuring.prepare(module, False, "Eager")
            timer = Timer(STATEMENTS[case.module_name], globals=module.inputs, num_threads=threads)
            count = max(3, int(SECONDS / timer.timeit(10).mean))
            rounds = [
                (measuring.seconds_for(step, devices, count) / count, timer.timeit(count).mean) for _ in range(ROUNDS)
            ]
            ours = statistics.median(seconds for seconds, _ in rounds)
            ratio = statistics.median(seconds / by_timer for seconds, by_timer in rounds)
            print(f"{case.name():<18} {threads} threads: {ours * 1e6:9.1f} us, {ratio:.3f} x Timer")


if __name__ == "__main__":
    main()
