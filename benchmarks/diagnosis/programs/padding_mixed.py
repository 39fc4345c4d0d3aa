"""Batches a few long texts with many short ones."""

import torch
from materials import MINILM, texts
from stopwatch import SLOW, loop, step
from transformers import AutoModel, AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(MINILM)
model = AutoModel.from_pretrained(MINILM)
corpus = [text for number in range(8) for text in texts(7, words=8) + texts(1, words=90 + number)]
if not SLOW:
    corpus.sort(key=len)
with torch.no_grad(), loop():
    for start in range(0, len(corpus), 8):
        with step():
            inputs = tokenizer(corpus[start : start + 8], padding=True, return_tensors="pt")  # also
        with step():
            model(**inputs)  # cause: padding, sort
