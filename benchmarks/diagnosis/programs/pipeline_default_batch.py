"""Gives a pipeline lists of texts, and leaves its batch size at the default."""

from materials import MINILM, texts
from stopwatch import SLOW, loop, step
from transformers import pipeline

extract = pipeline("feature-extraction", MINILM)
options = {} if SLOW else {"batch_size": 32}
files = [texts(32, words=6)] * 4
with loop():
    for lines in files:
        with step():
            extract(lines, return_tensors=True, **options)  # cause: batch-of-one, batch_size
