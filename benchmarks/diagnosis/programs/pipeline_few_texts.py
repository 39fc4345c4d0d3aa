"""Asks a pipeline for batches of 32, and gives it two texts at a time."""

from materials import MINILM, texts
from stopwatch import SLOW, loop, step
from transformers import pipeline

extract = pipeline("feature-extraction", MINILM)
corpus, size = texts(128, words=6), 2 if SLOW else 32
with loop():
    for start in range(0, len(corpus), size):
        with step():
            extract(corpus[start : start + size], batch_size=32, return_tensors=True)  # cause: small-batches
