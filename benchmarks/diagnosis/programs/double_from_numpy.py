"""Answers a dtype error from numpy's float64 with model.double()."""

import numpy as np
import torch
from materials import mlp
from stopwatch import SLOW, loop, step

model = mlp().eval().double() if SLOW else mlp().eval()
batches = np.random.rand(40, 256, 512).astype(np.float64 if SLOW else np.float32)
with torch.inference_mode(), loop():
    for rows in batches:
        with step():
            model(torch.from_numpy(rows))  # cause: slow-dtype
