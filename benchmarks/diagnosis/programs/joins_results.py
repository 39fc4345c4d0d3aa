"""Appends each batch's logits to an array of all the earlier ones."""

import numpy as np
import torch
from stopwatch import SLOW, loop, step

model = torch.nn.Linear(256, 1000).eval()
batches = torch.rand(200, 64, 256)
logits, pieces = np.empty((0, 1000), np.float32), []
with torch.inference_mode(), loop():
    for batch in batches:
        with step():
            scores = model(batch).numpy()
        with step():
            if SLOW:
                logits = np.append(logits, scores, axis=0)  # cause: grows, list
            else:
                pieces.append(scores)
