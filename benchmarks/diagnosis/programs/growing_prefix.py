"""Decodes by hand, and gives the model the whole sequence at each step."""

import torch
from materials import small_gpt
from stopwatch import SLOW, loop, step

model, ids, cache = small_gpt(), torch.randint(1, 2000, (1, 64)), None
with torch.inference_mode(), loop():
    for _ in range(100):
        with step():
            output = model(ids, past_key_values=cache)  # cause: kv-cache-off, new token
        token = output.logits[:, -1].argmax(-1, keepdim=True)
        ids, cache = (torch.cat([ids, token], 1), None) if SLOW else (token, output.past_key_values)
