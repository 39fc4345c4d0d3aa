"""Records a module's kernels as a CUDA graph, which is then launched as one. It needs no compiler."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from pipeinstr.tune.inputs import is_tensor
from pipeinstr.tune.keeper import MODULE
from pipeinstr.tune.remedy import GPU, Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip
from pipeinstr.tune.timing import take_turn
from pipeinstr.tune.variant import Variant

_MOST_SHAPES = 3  # each has a graph, which keeps its memory
# The trial runs the very lines that it prints.
_HELPER = """\
def with_cuda_graphs(model):
    graphs = {}  # one for each shape. Other arguments than tensors must stay the same
    @torch.no_grad()
    def run(*args, **kwargs):
        given = [*args, *kwargs.values()]
        shapes = tuple(value.shape for value in given if torch.is_tensor(value))
        if shapes not in graphs:
            fixed = [value.clone() if torch.is_tensor(value) else value for value in given]
            call = lambda: model(*fixed[: len(args)], **dict(zip(kwargs, fixed[len(args) :])))
            graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(3):
                    call()
            with torch.cuda.graph(graph, stream=stream):
                graphs[shapes] = graph, fixed, call()
        graph, fixed, outputs = graphs[shapes]
        for target, value in zip(fixed, given):
            if torch.is_tensor(value):
                target.copy_(value)
        graph.replay()
        return copy.deepcopy(outputs)  # the next replay overwrites them
    return run"""


def settings(replay: Replay) -> list[None]:
    kept, samples = replay.kept, replay.samples
    if kept.kind != MODULE or kept.method != "__call__" or not kept.is_direct or not replay.is_plain:
        return []
    for sample in samples:
        tensors = [value for value in sample.named().values() if is_tensor(value)]
        if not tensors or len(tensors) != len(sample.arrays()) or not all(tensor.is_cuda for tensor in tensors):
            raise Skip("a graph needs each array to be an argument of its own, on the GPU")
    if len({sample.settings() for sample in samples}) > 1:
        raise Skip("its calls differ in more than their tensors")
    if len({tuple(array.shape for array in sample.arrays().values()) for sample in samples}) > _MOST_SHAPES:
        raise Skip("its inputs have many shapes, and each would need a graph")
    if replay.plan.is_concurrent:
        raise Skip("its calls ran side by side, and a graph has one set of inputs")
    if not replay.plan.repeats_itself:
        raise Skip("the model does not repeat itself, so a graph's outputs could not be checked")
    if kept.modes is not None and kept.modes.autocast is not None:
        raise Skip("autocast would free the converted weights that a graph goes on reading")
    if kept.gpu.index != sys.modules["torch"].cuda.current_device():
        raise Skip("the model is not on the current device, where a graph is recorded")
    return [None]


def apply(variant: Variant, _: None) -> Variant:
    _refuse_if_it_waits(variant)
    names: dict[str, Any] = {}
    exec(f"import copy, torch\n{_HELPER}", names)
    change = variant.change.importing("import copy", "import torch")
    change = change.with_once(*_HELPER.splitlines(), f"graphed = with_cuda_graphs({variant.replay.network_name})")
    change = change.but(new_call=replace(change.call, function="graphed"))
    graphed = variant.but("CUDA graphs", model=names["with_cuda_graphs"](variant.model), change=change)
    first, later = (take_turn(graphed, variant.replay.samples).seconds for _ in range(2))
    return graphed.but(start_s=max(first - later, 0))


def _refuse_if_it_waits(variant: Variant) -> None:
    """A capture that fails can spoil the trials after it, and a wait is the usual cause."""
    cuda, sample = sys.modules["torch"].cuda, variant.replay.samples[0].copied()
    before = cuda.get_sync_debug_mode()
    cuda.set_sync_debug_mode("error")
    try:
        with sys.modules["torch"].no_grad():
            variant.model(*sample.args, **sample.kwargs)
    except RuntimeError as error:
        if "synchroniz" not in str(error):
            raise
        raise Skip("the model waits for the device, which a graph cannot hold") from None
    finally:
        cuda.set_sync_debug_mode(before)


REMEDY = Remedy(
    "cuda-graphs", settings, apply, is_slow_to_set_up=True, replaces=("float16", "trim-padding"), runs_on=(GPU,)
)
