"""Times one built case."""

from __future__ import annotations

import argparse
import statistics
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch.utils._pytree import tree_leaves

from pipeinstr.opbench.base import TorchBenchmarkBase
from pipeinstr.traces.one_call import tensor_peak_bytes

_FIRST_ITERATIONS, _MAX_ITERATIONS = 100, 1_000_000
_LONG_ENOUGH_S = 1
_JIT_PROFILING_RUNS = 3


def prepare(
    module: TorchBenchmarkBase, backward: bool, runtime: str
) -> tuple[Callable[[], object], list[torch.device]]:
    """The step to time, already compiled, and the accelerators that it uses."""
    inputs = tuple(getattr(module, "inputs", {}).values())
    if not backward:
        module.requires_grad_(False)
    forward = module.forward
    if runtime == "JIT":
        forward = torch.jit.script(module).forward
    elif runtime == "Compile":
        torch.compiler.reset()
        torch._functorch.config.donated_buffer = False  # backward runs many times over one graph
        forward = torch.compile(forward, dynamic=False)
    step = partial(forward, *inputs)
    first_runs = _JIT_PROFILING_RUNS if runtime == "JIT" else 1
    for _ in range(first_runs):
        outputs = _tensors(step())
    if backward:
        differentiable = [output for output in outputs if output.requires_grad]
        if not differentiable:
            raise ValueError("no output needs a gradient: make an input with requires_grad=self.auto_set()")
        mean = differentiable[0].mean()
        loss = mean.real if mean.is_complex() else mean
        step = partial(loss.backward, retain_graph=True)
        for _ in range(first_runs):
            step()
    tensors = [*_tensors(inputs), *module.parameters(), *outputs]
    if any(isinstance(tensor, torch._subclasses.FakeTensor) for tensor in tensors):
        raise ValueError("init cached a tensor while it was rehearsed for a filter: choose the case by its tag instead")
    return step, list({tensor.device for tensor in tensors if tensor.device.type not in ("cpu", "meta")})


def seconds_for(step: Callable[[], object], devices: list[torch.device], iterations: int) -> float:
    def clock() -> float:
        for device in devices:
            if device.type == "mps":
                torch.mps.synchronize()
            else:
                getattr(torch, device.type).synchronize(device)
        return timeit.default_timer()

    return timeit.Timer(step, timer=clock).timeit(iterations)


def latencies_us(time: Callable[[int], float], flags: argparse.Namespace) -> tuple[list[float], int]:
    """One latency a run, and the iterations in a timing. `time` gives the seconds for that many iterations."""
    if flags.warmup_iterations:
        time(flags.warmup_iterations)
    iterations = flags.iterations or _FIRST_ITERATIONS
    runs = []
    for run in range(flags.num_runs):
        timings = [time(iterations)]
        may_double = run == 0 and not flags.iterations
        while may_double and timings[0] < _LONG_ENOUGH_S and iterations < _MAX_ITERATIONS:
            iterations *= 2
            timings = [time(iterations)]
        while sum(timings) < flags.min_time_per_test:
            timings.append(time(iterations))
        runs.append(statistics.median(timings) / iterations * 1e6)
    return runs, iterations


def peak_kb(step: Callable[[], object], devices: list[torch.device]) -> float:
    """The most that one step allocates, above what its inputs take."""
    api = getattr(torch, devices[0].type) if devices else None
    if api is None or not hasattr(api, "max_memory_allocated"):
        return tensor_peak_bytes(torch, step) / 1024
    api.reset_peak_memory_stats(devices[0])
    before = api.memory_allocated(devices[0])
    step()
    return float(api.max_memory_allocated(devices[0]) - before) / 1024


def _tensors(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if torch.is_tensor(leaf)]
