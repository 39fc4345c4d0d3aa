"""A handler that loads its tokenizer and model for every request."""

import functools

import torch
from materials import MINILM, texts
from stopwatch import SLOW, loop, step
from transformers import AutoModel, AutoTokenizer


def load():
    return AutoTokenizer.from_pretrained(MINILM), AutoModel.from_pretrained(MINILM)  # cause: reload


def handle(batch):
    with step():
        tokenizer, model = load()
    with step():
        inputs = tokenizer(batch, return_tensors="pt")
    with step(), torch.no_grad():
        return model(**inputs).pooler_output


if not SLOW:
    load = functools.cache(load)
    load()
requests = [texts(16, words=6)] * 5
with loop():
    for request in requests:
        handle(request)
