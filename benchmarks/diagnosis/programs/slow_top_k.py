"""Finds each row's best classes by sorting tensor elements in Python."""

import torch
from stopwatch import SLOW, loop, step


def best_five(logits):
    if SLOW:
        return [sorted(range(len(row)), key=lambda index: -row[index].item())[:5] for row in logits]
    return logits.topk(5).indices.tolist()


model = torch.nn.Linear(2048, 1000).eval()
batches = torch.randn(20, 16, 2048)
results = []
with torch.no_grad(), loop():
    for features in batches:
        with step():
            logits = model(features)
        with step():
            results += best_five(logits)  # cause: postprocessing
