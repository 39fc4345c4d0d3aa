"""Starts a loader's workers for each handful of pictures."""

import torch
from materials import convnet
from stopwatch import SLOW, loop, step
from torch.utils.data import DataLoader

model, workers = convnet().eval(), 2 if SLOW else 0
parts = torch.rand(20, 8, 3, 64, 64)
with torch.inference_mode(), loop():
    for views in parts:
        with step():
            batches = list(DataLoader(views, 4, num_workers=workers))  # cause: repeated-setup, num_workers=0
        with step():
            model(torch.cat(batches))
