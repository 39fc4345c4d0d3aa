"""Gives torch far more threads than there are cores."""

import os

import torch
from materials import convnet
from stopwatch import SLOW, loop, step

torch.set_num_threads(16 * os.cpu_count() if SLOW else 1)
model = convnet().eval()
batches = torch.randn(60, 8, 3, 64, 64)
with torch.no_grad(), loop():
    for images in batches:
        with step():
            model(images)  # cause: threads
