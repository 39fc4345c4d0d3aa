"""Evaluates without no_grad."""

import torch
from materials import convnet
from stopwatch import SLOW, loop, step

model = convnet().eval()
batches = torch.randn(30, 16, 3, 96, 96)
outputs = []
torch.set_grad_enabled(SLOW)
with loop():
    for images in batches:
        with step():
            outputs.append(model(images))  # cause: autograd
