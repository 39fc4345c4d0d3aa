"""Keeps n_jobs=-1 from training, for a few rows at a time."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from stopwatch import SLOW, loop, step

rows = np.random.default_rng(0).random((400, 10))
forest = RandomForestClassifier(30, n_jobs=-1 if SLOW else 1).fit(rows, rows[:, 0] > 0.5)
with loop():
    for order in rows.reshape(50, 8, 10):
        with step():
            forest.predict_proba(order)  # cause: call-overhead, n_jobs
