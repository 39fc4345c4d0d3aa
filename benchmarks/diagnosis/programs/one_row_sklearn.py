"""Asks a random forest about one row at a time."""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from stopwatch import SLOW, loop, step

table = np.random.rand(256, 10)
forest = RandomForestClassifier(50).fit(table, table[:, 0] > 0.5)
labels = []
with loop():
    for rows in np.split(table, 256 if SLOW else 4):
        with step():
            labels.extend(forest.predict(rows))  # cause: batch-of-one
