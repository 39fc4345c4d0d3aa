"""Change: ONNX Runtime"""

import torch
from transformers import ResNetConfig, ResNetForImageClassification
from workloads import FOLDER, IS_CHANGED, scored

torch.manual_seed(0)
config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000)
model = ResNetForImageClassification(config).eval()
images = torch.randn(64, 3, 128, 128)
if IS_CHANGED:
    import onnxruntime

    ONNX_FILE = FOLDER / "ResNetForImageClassification.onnx"  # the first launch exports it

    def load_onnx():
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        return onnxruntime.InferenceSession(ONNX_FILE, options)

    sessions = [load_onnx()] if ONNX_FILE.exists() else []

    def run_onnx(feed):
        if not sessions:
            settings = {"input_names": list(feed), "dynamic_shapes": {"pixel_values": {}}}
            torch.onnx.export(model, (), ONNX_FILE, kwargs=feed, dynamo=True, verbose=False, **settings)
            sessions.append(load_onnx())
        arrays = {one.name: feed[one.name].numpy() for one in sessions[0].get_inputs()}
        return [torch.from_numpy(array) for array in sessions[0].run(None, arrays)]


with scored() as results:
    if IS_CHANGED:
        for image in images:
            outputs = run_onnx({"pixel_values": image[None]})
            results += list(outputs[0].numpy())
    else:
        for image in images:
            logits = model(image[None]).logits
            results += list(logits.detach().numpy())
