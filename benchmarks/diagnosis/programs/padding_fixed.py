"""Pads short texts to a fixed length."""

import torch
from materials import MINILM, texts
from stopwatch import SLOW, loop, step
from transformers import AutoModel, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(MINILM)
model = AutoModel.from_pretrained(MINILM)
padding = "max_length" if SLOW else "longest"
batches = [texts(8)] * 4
with torch.no_grad(), loop():
    for batch in batches:
        with step():
            inputs = tokenizer(batch, padding=padding, max_length=128, truncation=True, return_tensors="pt")  # also
        with step():
            model(**inputs)  # cause: padding, fixed length
