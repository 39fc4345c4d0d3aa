"""A compiled model with static shapes meets a new length in many passes. The mended variant pads to one length."""

import torch
from materials import mlp
from stopwatch import SLOW, loop, step

model = torch.compile(mlp(256).eval(), backend="eager", dynamic=False)
lengths = [100 + 4 * (number // 4) if SLOW else 128 for number in range(28)]
with torch.no_grad():
    model(torch.zeros(8, lengths[0], 256))
    with loop():
        for length in lengths:
            tokens = torch.zeros(8, length, 256)
            with step():
                model(tokens)  # cause: recompiles
