"""Embeds a corpus with one call of encode for each sentence."""

from materials import MINILM, texts
from sentence_transformers import SentenceTransformer
from stopwatch import SLOW, loop, step

model = SentenceTransformer(MINILM)
corpus = texts(96)
parts = corpus if SLOW else [corpus[start : start + 32] for start in range(0, 96, 32)]
vectors = []
with loop():
    for part in parts:
        with step():
            vectors.append(model.encode(part))  # cause: batch-of-one
