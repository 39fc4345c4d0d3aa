"""Adds each result to a DataFrame as it comes."""

import numpy as np
import onnxruntime
import pandas as pd
from materials import onnx_classifier
from stopwatch import SLOW, loop, step

options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(onnx_classifier(), options)
crops = np.random.rand(8, 3, 48, 192).astype(np.float32)
table, rows = pd.DataFrame(np.zeros((400_000, 2))).assign(name="old"), []
with loop():
    for _ in range(20):
        with step():
            (scores,) = session.run(None, {"x": crops})
        for upright, turned in scores:
            if SLOW:
                with step():
                    table.loc[len(table)] = [upright, turned, "new"]  # cause: postprocessing
            else:
                rows.append([upright, turned, "new"])
