"""Reads batches that were padded to a fixed length beforehand, so that only the model's mask shows it."""

import torch
from stopwatch import SLOW, loop, step
from transformers import BertConfig, BertModel

model = BertModel(BertConfig(hidden_size=96, num_hidden_layers=2, intermediate_size=256)).eval()
masks = torch.zeros(20, 8, 256 if SLOW else 24, dtype=torch.long)
masks[..., :24] = 1
with torch.inference_mode(), loop():
    for mask in masks:
        with step():
            model(input_ids=mask, attention_mask=mask)  # cause: padding, fixed length
