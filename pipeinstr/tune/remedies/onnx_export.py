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
from pipeinstr.tune.variant import Variant

_HELPER = """\
sessions = []
def run_onnx(feed):
    if not os.path.exists({file!r}):  # delete it when the model changes
        shapes = {{name: dict.fromkeys(axes, torch.export.Dim.AUTO) for name, axes in {axes!r}.items()}}
        example = {{name: feed[name] for name in shapes}}
        torch.onnx.export({model}, (), {file!r}, kwargs=example, input_names=list(shapes),
                          dynamic_shapes=shapes, dynamo=True, verbose=False)
    if not sessions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        sessions.append(onnxruntime.InferenceSession({file!r}, options))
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
    return variant.but("ONNX Runtime", run=lambda inputs: run_onnx(inputs.named()), change=change)


def _varying_axes(variant: Variant) -> dict[str, list[int]]:
    """A last batch may be smaller, and a text of any length, though none of the samples is."""
    samples = variant.replay.samples
    first = samples[0]
    mask = first.mask()
    axes = {}
    for name in sorted(first.named(), key=lambda name: (*first.names, name).index(name)):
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
