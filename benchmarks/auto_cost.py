"""What INFER_BENCHMARK=auto adds to a DistilBERT pipeline at batch 1.

Processes with and without it stay loaded and take turns, call by call, so that both meet the same machine.
"""

import os
import statistics
import subprocess
import sys

PAIRS, CALLS, WARMUP = 4, 300, 10
WORKER = """
import sys, time
from transformers import pipeline
classify = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
for line in sys.stdin:
    start = time.perf_counter_ns()
    classify("A warm, funny film that earns every one of its tears.")
    print(time.perf_counter_ns() - start, flush=True)
"""


def start(flag):
    # One thread each, since an idle OpenMP pool spins and would slow the other process.
    environment = os.environ | {"INFER_BENCHMARK": flag, "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([sys.executable, "-c", WORKER], env=environment, text=True, **pipes)


def call(worker):
    print(file=worker.stdin, flush=True)
    return int(worker.stdout.readline())


def measure_pair():
    with start("0") as off, start("auto") as auto:
        rounds = [{worker: call(worker) for worker in (off, auto)[:: (-1) ** n]} for n in range(WARMUP + CALLS)][
            WARMUP:
        ]
    return statistics.median(r[auto] / r[off] for r in rounds), statistics.median(r[off] for r in rounds) / 1e6


if __name__ == "__main__":
    ratios, times = zip(*(measure_pair() for _ in range(PAIRS)), strict=True)
    print(f"auto / off: {statistics.mean(ratios):.4f} (pairs: {', '.join(f'{ratio:.4f}' for ratio in ratios)})")
    print(f"a call takes {statistics.mean(times):.1f} ms with timing off")
