"""Greedy decoding written out, token by token, with the cache."""

import torch
from materials import small_gpt
from stopwatch import loop, step

model = small_gpt()
token, cache = torch.randint(1, 2000, (1, 12)), None
with torch.no_grad(), loop():
    for _ in range(200):
        with step():
            output = model(token, past_key_values=cache, use_cache=True)
        token, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
