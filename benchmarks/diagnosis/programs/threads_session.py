"""Gives an onnxruntime session too many threads. Both variants set OMP_NUM_THREADS, which onnxruntime ignores."""

import os

import numpy as np
import onnxruntime
from materials import onnx_classifier
from stopwatch import SLOW, loop, step

os.environ["OMP_NUM_THREADS"] = str(8 * os.cpu_count())
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 8 * os.cpu_count() if SLOW else 1
session = onnxruntime.InferenceSession(onnx_classifier(), options)  # also
pages = np.random.rand(12, 8, 3, 48, 192).astype(np.float32)
with loop():
    for crops in pages:
        with step():
            session.run(None, {"x": crops})  # cause: threads, intra_op_num_threads
