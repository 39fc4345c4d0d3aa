"""Calls gc.collect() after every batch, to save memory."""

import gc

import torch
from materials import convnet
from stopwatch import SLOW, loop, step

model = convnet().eval()
batches = torch.randn(12, 16, 3, 96, 96)
with torch.no_grad(), loop():
    for images in batches:
        with step():
            model(images)
        if SLOW:
            with step():
                gc.collect()  # cause: gc
