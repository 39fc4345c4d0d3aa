"""Builds the index of its vocabulary for each batch."""

import torch
from materials import mlp
from stopwatch import SLOW, loop, step

model, words = mlp().eval(), [f"word{number}" for number in range(100_000)]
index = {word: number for number, word in enumerate(words)} if not SLOW else {}
batches = [words[start : start + 512] for start in range(60)]
with torch.inference_mode(), loop():
    for batch in batches:
        with step():
            if SLOW:
                index = {word: number for number, word in enumerate(words)}  # cause: repeated-setup, once
        with step():
            model(torch.tensor([index[word] for word in batch]).float().expand(32, -1))
