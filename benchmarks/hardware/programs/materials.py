"""What the programs share. They know nothing of pipeinstr, and take a device and a number of passes as arguments.

Each has `preprocess`, `infer` and `postprocess`, which the reference trace marks, and `run(passes)`, its loop.
"""

import json
import sys
import time

import torch

DEVICE, PASSES = torch.device(sys.argv[1]), int(sys.argv[2])
IS_GPU = DEVICE.type == "cuda"
# On a CPU the programs only have to work.
LAYERS, WIDTH, ROWS = (12, 2048, 1024) if IS_GPU else (2, 256, 128)

torch.manual_seed(0)
torch.set_num_threads(1)


def network():
    layers = []
    for _ in range(LAYERS):
        layers += [torch.nn.Linear(WIDTH, WIDTH), torch.nn.GELU()]
    return torch.nn.Sequential(*layers).to(DEVICE).eval().requires_grad_(False)


def host_work(steps):
    """Plain Python, as in decoding or parsing."""
    total = 0
    for step in range(steps):
        total += step % 7
    return total


def wait_for_device():
    if IS_GPU:
        torch.cuda.synchronize()


def warm_up(call):
    """Not in a loop, which could be taken for the program's main one. A CUDA graph is replayed from the third call."""
    call()
    call()
    call()
    wait_for_device()


def print_seconds_of(run):
    start = time.perf_counter()
    run(PASSES)
    wait_for_device()
    print(json.dumps({"seconds": time.perf_counter() - start}))
