"""Profiles of one model on one input."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pipeinstr.devices import snapshots
from pipeinstr.devices.backends import Backend, backend_named
from pipeinstr.model.memory_snapshot import LAYER_MARK, peak_bytes, write_snapshot
from pipeinstr.traces.layers import marking_layers
from pipeinstr.traces.profiling import Profile, another_profiler_runs, another_profiler_warms_up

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
        backend = backend_named(device.type, torch)
        if device.type == "cpu":
            stats = _on_cpu(torch, model, run, path)
        elif backend is None or not backend.counts_memory:
            raise ValueError(f"cannot read the memory of a model on {device.type} with torch {torch.__version__}")
        else:
            record = _from_history if snapshots.keeps_history(backend) else _from_readings
            stats = record(backend, model, run, device.index or 0, path)
    return str(path), stats


def tensor_peak_bytes(torch: Any, run: Callable[[], Any]) -> int:
    """The most that the tensors which `run` allocates take at once."""
    with _profiling(torch, ("memory",)) as profile:
        run()
    return peak_bytes(_snapshot_of(profile))


def _snapshot_of(profile: Profile) -> dict[str, Any]:
    return {"segments": [], "device_traces": [list(profile.allocations())]}


def _from_history(backend: Backend, model: Any, run: Callable[[], Any], device: int, path: Path) -> dict[str, float]:
    backend.take_peak(device)
    started = snapshots.start_history(backend)
    try:
        with marking_layers(backend.torch, model, partial(snapshots.in_layer, backend.api.memory)):
            run()
        stats = backend.api.memory_stats(device)
        snapshots.save_snapshot(backend, path)
    finally:
        if started:
            snapshots.stop_history(backend)
    keys = [f"{kind}_bytes.all.peak" for kind in ("allocated", "active", "reserved")]
    return {key: stats[key] / _MB for key in keys}


def _from_readings(backend: Backend, model: Any, run: Callable[[], Any], device: int, path: Path) -> dict[str, float]:
    backend.take_peak(device)
    readings = snapshots.LayerReadings(partial(backend.allocated, device))
    with marking_layers(backend.torch, model, readings.in_layer):
        result = run()  # it is held, so that the last reading has it
        readings.read()
        del result
    earlier_devices: list[list[dict[str, Any]]] = [[] for _ in range(device)]
    write_snapshot(path, {"segments": [], "device_traces": [*earlier_devices, readings.entries]})
    return {"allocated_bytes.all.peak": max(readings.peak, backend.take_peak(device)) / _MB}


def _on_cpu(torch: Any, model: Any, run: Callable[[], Any], path: Path) -> dict[str, float]:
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
def _ready_to_run(torch: Any, model: Any, input_data: Any) -> Iterator[tuple[Callable[[], Any], Any]]:
    """Runs are for inference. Afterwards, the training flags and the random state are as they were."""
    from torch.utils._pytree import tree_leaves, tree_map

    if another_profiler_runs(torch) or another_profiler_warms_up(torch):
        raise RuntimeError("a torch profiler is already running, and a second would crash the process: stop it first")
    if not callable(model):
        raise TypeError(f"model must be callable, not {type(model).__name__}")
    arguments = _as_arguments(input_data)
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    weights = list(model.parameters()) if modules else []
    tensors = weights or [leaf for leaf in tree_leaves(arguments) if torch.is_tensor(leaf)]
    device = tensors[0].device if tensors else torch.device("cpu")
    if device.type != "cpu":
        arguments = tree_map(lambda x: x.to(device) if torch.is_tensor(x) and x.is_cpu else x, arguments)
    args, kwargs = arguments
    backend = backend_named(device.type, torch)

    def run() -> Any:
        result = model(*args, **kwargs)
        if backend is not None:
            backend.wait_for_all_streams(device.index or 0)
        return result

    was_training = [module.training for module in modules]
    try:
        for module in modules:
            module.training = False
        with torch.no_grad(), _keeping_random_state(torch, device):
            yield run, device
    finally:
        for module, training in zip(modules, was_training, strict=True):
            module.training = training


def _as_arguments(input_data: object) -> tuple[tuple[object, ...], dict[str, object]]:
    if isinstance(input_data, Mapping):
        return (), dict(input_data)
    if isinstance(input_data, tuple):
        return input_data, {}
    return (input_data,), {}


@contextmanager
def _keeping_random_state(torch: Any, device: Any) -> Iterator[None]:
    """Not `fork_rng`, which names the device in a way that older versions of torch.mps do not take."""
    owners: list[tuple[Any, tuple[Any, ...]]] = [(torch, ())]
    api = getattr(torch, device.type, None)
    if hasattr(api, "get_rng_state"):
        owners.append((api, () if device.type == "mps" else (device,)))
    states = [owner.get_rng_state(*where) for owner, where in owners]
    try:
        yield
    finally:
        for (owner, where), state in zip(owners, states, strict=True):
            owner.set_rng_state(state, *where)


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
