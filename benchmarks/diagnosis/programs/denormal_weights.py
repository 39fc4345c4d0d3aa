"""A quarter of the filters have decayed to denormal numbers, which slows Intel's processors."""

import torch
from materials import convnet
from stopwatch import SLOW, loop, step

model = convnet().eval().requires_grad_(False)
for weight in model.parameters():
    weight[::4] = 1e-40 if SLOW else 0
batches = torch.rand(30, 8, 3, 96, 96)
with loop():
    for batch in batches:
        with step():
            model(batch)  # cause: denormals, zero
