"""Scores a table one row at a time."""

import torch
from materials import mlp
from stopwatch import SLOW, loop, step

model = mlp(768).eval()
table = torch.randn(1280, 768)
scores = []
with torch.no_grad(), loop():
    for rows in table.split(1 if SLOW else 128):
        with step():
            output = model(rows)  # cause: batch-of-one
        scores += output.sum(1).tolist()
