"""Evaluates a net with batch norm and dropout, without eval()."""

import torch
from materials import convnet
from stopwatch import SLOW, loop, step

model = convnet()
if not SLOW:
    model.eval()
batches = torch.randn(30, 16, 3, 96, 96)
labels = []
with torch.no_grad(), loop():
    for images in batches:
        with step():
            logits = model(images)  # cause: train-mode
        labels += logits.argmax(1).tolist()
