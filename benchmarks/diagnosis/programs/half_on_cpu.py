"""Keeps a GPU recipe's half() on a CPU."""

import torch
from materials import convnet
from stopwatch import SLOW, loop, step

dtype = torch.float16 if SLOW else torch.float32
model = convnet().eval().to(dtype)
batches = torch.randn(12, 8, 3, 64, 64, dtype=dtype)
with torch.inference_mode(), loop():
    for images in batches:
        with step():
            model(images)  # cause: slow-dtype
