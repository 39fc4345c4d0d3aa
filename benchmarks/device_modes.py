"""What each device timing mode adds to a small GPU model, interleaved with an untimed run. Needs a CUDA device."""

import statistics
import sys
import time

import torch

from pipeinstr import Benchmark
from pipeinstr.config import Config

STEPS, ROUNDS = 200, 15


def seconds(step):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(STEPS):
        step()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def main():
    if not torch.cuda.is_available():
        print("device_modes.py: no CUDA device, so nothing was measured", file=sys.stderr)
        return
    x = torch.ones(512, 512, device="cuda")
    steps = {"untimed": lambda: x @ x}
    for mode in ("off", "events", "sync"):
        benchmark = type("InMode", (Benchmark,), {"_config": Config(device_timing=mode)})(True)
        steps[mode] = benchmark.timeit_with_options("net", stage="inference")(steps["untimed"])
    rounds = [{mode: seconds(step) for mode, step in steps.items()} for _ in range(ROUNDS)]
    print(torch.cuda.get_device_name())
    for mode in list(steps)[1:]:
        added = statistics.median(times[mode] - times["untimed"] for times in rounds) / STEPS
        ratio = statistics.median(times[mode] / times["untimed"] for times in rounds)
        print(f"{mode:>6}: {added * 1e6:.1f} us added per call, {ratio:.2f} x untimed")


if __name__ == "__main__":
    main()
