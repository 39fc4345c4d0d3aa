"""Inputs and fitted models for the programs, and the stopwatch around their loops."""

import os
import pickle
import random
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

IS_CHANGED = sys.argv[1:] == ["changed"]
FOLDER = Path(os.environ.get("SCORE_FOLDER", "."))
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
WORDS = ["the", "film", "was", "slow", "but", "her", "acting", "made", "it", "worth", "a", "second", "look"]


def texts(count, fewest_words=6, most_words=20):
    chance = random.Random(0)
    return [" ".join(chance.choices(WORDS, k=chance.randint(fewest_words, most_words))) for _ in range(count)]


def table(rows, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, 20))


def fitted(estimator, as_table=np.asarray):
    """The first launch fits it, and the others load it."""
    file = FOLDER / f"{type(estimator).__name__}.pickle"
    if not file.exists():
        rows = table(2000, seed=1)
        file.write_bytes(pickle.dumps(estimator.fit(as_table(rows), rows[:, 0] * rows[:, 1] + rows[:, 2] > 0)))
    return pickle.loads(file.read_bytes())


@contextmanager
def scored():
    """Times the block, and saves the list of results that it fills."""
    results = []
    start = time.perf_counter()
    yield results
    seconds = time.perf_counter() - start
    side = "changed" if IS_CHANGED else "original"
    np.savez(FOLDER / f"{side}.{time.time_ns()}.npz", seconds=seconds, results=np.array(results))
