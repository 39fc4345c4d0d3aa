"""Profiles of one model on one input."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pipeinstr.model.snapshot import LAYER_MARK, peak_bytes, write_snapshot
from pipeinstr.probes import snapshots
from pipeinstr.probes.layers import marking_layers
from pipeinstr.probes.profiling import Profile, another_profiler_runs, another_profiler_warms_up

_WARMUPS = _RUNS = 3
_MB = 1e6


def generate_model_profile(model: Any, input_data: Any, profile_file_path: str | os.PathLike[str]) -> str:
    """Write a Chrome trace of 3 runs after 3 warm-ups, with shapes, stacks, memory and FLOPs. Returns its path.

    `input_data` is a tensor, a tuple of arguments or a dict of keyword arguments.
    """
    torch, path = _torch(), _prepared(profile_file_path)
    with _ready_to_run(torch, model, input_data) as (run, _):
        for _ in range(_WARMUPS):
            run()
        with _profiling(torch, ("shapes", "stack", "memory", "flops")) as profile:
            for _ in range(_RUNS):
                with torch.profiler.record_function(profile.annotation_name(type(model).__name__)):
                    run()
        profile.export(path, with_flops=True)
    return str(path)


def generate_memory_profile(
    model: Any, input_data: Any, profile_file_path: str | os.PathLike[str]
) -> tuple[str, dict[str, float]]:
    """Write a memory snapshot of one run. Returns its path, and the peaks in MB of 10^6 bytes."""
    torch, path = _torch(), _prepared(profile_file_path)
    with _ready_to_run(torch, model, input_data) as (run, device):
        is_cuda = device.type == "cuda"
        stats = _on_cuda(torch, model, run, device, path) if is_cuda else _on_cpu(torch, model, run, path)
    return str(path), stats


def tensor_peak_bytes(torch: Any, run: Callable[[], Any]) -> int:
    """The most that the tensors which `run` allocates take at once."""
    with _profiling(torch, ("memory",)) as profile:
        run()
    return peak_bytes(_snapshot_of(profile))


def _snapshot_of(profile: Profile) -> dict[str, Any]:
    return {"segments": [], "device_traces": [list(profile.allocations())]}


def _on_cuda(torch: Any, model: Any, run: Callable[[], None], device: Any, path: Path) -> dict[str, float]:
    torch.cuda.reset_peak_memory_stats(device)
    started = snapshots.start_history(torch)
    try:
        with marking_layers(torch, model, partial(snapshots.in_layer, torch)):
            run()
        stats = torch.cuda.memory_stats(device)
        snapshots.save_cuda_snapshot(torch, path)
    finally:
        if started:
            snapshots.stop_history(torch)
    return {key: stats[key] / _MB for key in (f"{kind}_bytes.all.peak" for kind in ("allocated", "active", "reserved"))}


def _on_cpu(torch: Any, model: Any, run: Callable[[], None], path: Path) -> dict[str, float]:
    def in_layer(name: str) -> Any:
        return torch.profiler.record_function(profile.annotation_name(LAYER_MARK + name))

    with _profiling(torch, ("memory",)) as profile, marking_layers(torch, model, in_layer):
        run()
    snapshot = _snapshot_of(profile)
    write_snapshot(path, snapshot)
    return {"allocated_bytes.all.peak": peak_bytes(snapshot) / _MB}


@contextmanager
def _profiling(torch: Any, options: tuple[str, ...]) -> Iterator[Profile]:
    profile = Profile(torch, options)
    profile.start()
    try:
        yield profile
    finally:
        profile.stop()


@contextmanager
def _ready_to_run(torch: Any, model: Any, input_data: Any) -> Iterator[tuple[Callable[[], None], Any]]:
    """Runs are for inference. Afterwards, the training flags and the random state are as they were."""
    from torch.utils._pytree import tree_leaves, tree_map

    if another_profiler_runs(torch) or another_profiler_warms_up(torch):
        raise RuntimeError("a torch profiler is already running, and a second would crash the process: stop it first")
    if not callable(model):
        raise TypeError(f"model must be callable, not {type(model).__name__}")
    if isinstance(input_data, Mapping):
        arguments: tuple[Any, Any] = (), dict(input_data)
    else:
        arguments = input_data if isinstance(input_data, tuple) else (input_data,), {}
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    weights = list(model.parameters()) if modules else []
    tensors = weights or [leaf for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]
    device = tensors[0].device if tensors else torch.device("cpu")
    if device.type != "cpu":
        arguments = tree_map(lambda x: x.to(device) if torch.is_tensor(x) and x.is_cpu else x, arguments)

    def run() -> None:
        model(*arguments[0], **arguments[1])
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    on_device = {"devices": []} if device.type == "cpu" else {"devices": [device], "device_type": device.type}
    was_training = [module.training for module in modules]
    try:
        for module in modules:
            module.training = False
        with torch.no_grad(), torch.random.fork_rng(**on_device):
            yield run, device
    finally:
        for module, training in zip(modules, was_training, strict=True):
            module.training = training


def _prepared(name: str | os.PathLike[str]) -> Path:
    path = Path(name).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _torch() -> Any:
    try:
        import torch
    except ImportError:
        raise ImportError('profiling a model needs torch: install the extra, "pipeinstr[torch]"') from None
    return torch
