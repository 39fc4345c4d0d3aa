"""Generates with a config left over from fine-tuning, where the cache was off."""

import torch
from materials import small_gpt
from stopwatch import SLOW, loop, step

model = small_gpt()
model.generation_config.use_cache = not SLOW
prompts = torch.randint(1, 2000, (4, 1, 96))
with loop():
    for prompt in prompts:
        with step():
            model.generate(prompt, min_new_tokens=32, max_new_tokens=32, pad_token_id=0)  # cause: kv-cache-off
