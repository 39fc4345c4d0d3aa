"""Gives torch.tensor a list of arrays."""

import numpy as np
import torch
from materials import convnet
from stopwatch import SLOW, loop, step

model = convnet().eval()
pages = [list(page) for page in np.random.default_rng(0).random((30, 8, 3, 96, 96), np.float32)]
with torch.inference_mode(), loop():
    for crops in pages:
        with step():
            batch = torch.tensor(crops) if SLOW else torch.from_numpy(np.stack(crops))  # cause: slow-call, np.stack
        with step():
            model(batch)
