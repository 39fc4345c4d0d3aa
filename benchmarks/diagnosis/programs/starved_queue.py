"""One thread fetches from slow storage for the model. The mended variant has sixteen."""

import queue
import threading
import time

import numpy as np
import onnxruntime
from materials import onnx_classifier
from stopwatch import SLOW, loop, step

PAGES, READERS = 32, 1 if SLOW else 16


def fetch_page():
    time.sleep(0.04)
    return np.zeros((8, 3, 48, 192), np.float32)


def read():
    for _ in range(PAGES // READERS):
        pages.put(fetch_page())


options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(onnx_classifier(), options)
pages = queue.Queue()
for _ in range(READERS):
    threading.Thread(target=read).start()
with loop():
    for _ in range(PAGES):
        with step():
            crops = pages.get()  # cause: starved, fetch_page
        with step():
            session.run(None, {"x": crops})
