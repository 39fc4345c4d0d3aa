"""detect_v1.py after a careless change: its postprocessing loops in Python."""

import detect_v1
import numpy as np

from pipeinstr import benchmark


@benchmark.timeit
def find_boxes(scores: np.ndarray) -> list[list[int]]:
    return [[row, column] for row, column in np.ndindex(scores.shape) if scores[row, column] > 0.7]


detect_v1.find_boxes = find_boxes
detect_v1.main()
