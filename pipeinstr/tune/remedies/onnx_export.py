"""Exports a torch module, and runs it with ONNX Runtime."""

from __future__ import annotations

import os
import sys
import tempfile

from pipeinstr.tune.call_source import CALL_MARK, CallText
from pipeinstr.tune.inputs import is_tensor
from pipeinstr.tune.keeper import MODULE
from pipeinstr.tune.remedy import Remedy, require
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.timing import timed
from pipeinstr.tune.variant import Variant

_HELPER = """\
ONNX_FILE = {file!r}  # the first run exports it. Delete it when the model changes
def load_onnx():
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(ONNX_FILE, options)
sessions = [load_onnx()] if os.path.exists(ONNX_FILE) else []
def run_onnx(feed):
    if not sessions:
        axes = {axes!r}  # that vary
        shapes = {{name: dict.fromkeys(axes[name], torch.export.Dim.AUTO) for name in axes}}
        torch.onnx.export({model}, (), ONNX_FILE, kwargs={{name: feed[name] for name in axes}},
                          input_names=list(axes), dynamic_shapes=shapes, dynamo=True, verbose=False)
        sessions.append(load_onnx())
    arrays = {{one.name: feed[one.name].numpy() for one in sessions[0].get_inputs()}}
    return [torch.from_numpy(array) for array in sessions[0].run(None, arrays)]"""


def settings(replay: Replay) -> list[None]:
    kept = replay.kept
    if kept.kind != MODULE or kept.method not in ("__call__", "forward") or not replay.is_plain_float32:
        return []
    arguments = replay.samples[0].named()
    are_tensors = all(name.isidentifier() and is_tensor(value) for name, value in arguments.items())
    if not are_tensors or not kept.is_direct or not replay.plan.repeats_itself:
        return []
    require("onnxruntime", "onnx", "onnxscript")
    return [None]


def apply(variant: Variant, _: None) -> Variant:
    """What runs here is the very text that the user is given."""
    import onnxruntime

    replay, axes = variant.replay, _varying_axes(variant)
    file = os.path.join(tempfile.mkdtemp(), "model.onnx")
    names = {"os": os, "torch": sys.modules["torch"], "onnxruntime": onnxruntime, "model": variant.copy_of_network()}
    exec(_HELPER.format(file=file, axes=axes, model="model"), names)
    run_onnx = names["run_onnx"]
    run_onnx(variant.prepared(replay.samples[: variant.calls_joined]).named())

    helper = _HELPER.format(file=f"{type(replay.network).__name__}.onnx", axes=axes, model=replay.source.model)
    change = variant.change.importing("import os", "import onnxruntime", "import torch").with_once(helper)
    feed = "feed" if change.feed else change.arrays_as_dict(replay.samples[0])
    change = change.but(new_call=CallText("run_onnx", (feed,)), statement=f"outputs = {CALL_MARK}")
    change = change.with_remark("outputs is a list of the tensors that the model returned, in their order.")
    loading_s, _session = timed(names["load_onnx"])
    return variant.but("ONNX Runtime", run=lambda inputs: run_onnx(inputs.named()), change=change, start_s=loading_s)


def _varying_axes(variant: Variant) -> dict[str, list[int]]:
    """A last batch may be smaller, and a text of any length, though none of the samples is."""
    samples = variant.replay.samples
    first = samples[0]
    mask = first.mask()
    axes = {}
    # The exporter cannot name what only `**kwargs` takes. If the model needs that, the outputs will show it.
    for name in filter(first.named().__contains__, first.names):
        shapes = [sample.named()[name].shape for sample in samples]
        varying = {axis for axis in range(len(shapes[0])) if len({shape[axis] for shape in shapes}) > 1}
        if variant.calls_joined > 1 or variant.replay.library.rows(first) > 1:
            varying.add(0)
        if mask is not None and shapes[0][:2] == mask.shape:
            varying.add(1)
        axes[name] = sorted(varying)
    return axes


REMEDY = Remedy(
    "onnxruntime", settings, apply, is_slow_to_set_up=True, replaces=("inference-mode", "channels-last", "threads")
)
