"""Pools each sequence's tokens in a Python loop inside the model."""

import torch
from stopwatch import SLOW, loop, step
from torch import nn


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(128, 128)

    def forward(self, tokens):
        hidden = self.layer(tokens)
        if not SLOW:
            return hidden.sum(1)
        pooled = torch.zeros(len(hidden), 128)
        for row in range(hidden.shape[0]):
            for column in range(hidden.shape[1]):
                pooled[row] += hidden[row, column]  # cause: python-in-model, Pooled.forward
        return pooled


model, batches = Pooled().eval(), torch.rand(40, 32, 64, 128)
with torch.inference_mode(), loop():
    for batch in batches:
        with step():
            model(batch)  # also
