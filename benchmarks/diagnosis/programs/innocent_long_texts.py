"""Classifies long texts of mixed length one by one, which on a CPU is no slower than in batches."""

import torch
from stopwatch import loop, step
from transformers import BertConfig, BertModel

model = BertModel(BertConfig(hidden_size=192, num_hidden_layers=2, intermediate_size=768)).eval()
texts = [torch.ones(1, 60 + 97 * number % 340, dtype=torch.long) for number in range(40)]
with torch.inference_mode(), loop():
    for ids in texts:
        with step():
            model(ids)
