"""Change: batches of 8, 2 threads, channels_last"""

import torch
from transformers import ResNetConfig, ResNetForImageClassification
from workloads import IS_CHANGED, scored

torch.manual_seed(0)
config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000)
model = ResNetForImageClassification(config).eval()
images = torch.randn(64, 3, 128, 128)
if IS_CHANGED:
    torch.set_num_threads(2)
    model.to(memory_format=torch.channels_last)

with scored() as results:
    if IS_CHANGED:
        all_inputs = [image[None] for image in images]
        for batch_start in range(0, len(all_inputs), 8):
            logits = model(torch.cat(all_inputs[batch_start : batch_start + 8])).logits
            results += list(logits.detach().numpy())
    else:
        for image in images:
            logits = model(image[None]).logits
            results += list(logits.detach().numpy())
