"""The first request pays for compiling the model. The mended variant warms it up first."""

import torch
from materials import mlp
from stopwatch import SLOW, loop, step

model = torch.compile(mlp().eval(), backend="eager")
requests = torch.randn(30, 64, 512)
with torch.no_grad():
    if not SLOW:
        model(requests[0])
    with loop():
        for request in requests:
            with step():
                model(request)  # cause: cold-start
