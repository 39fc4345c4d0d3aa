"""Fetches features over HTTP before each model call. The mended variant asks for all of them at once."""

import numpy as np
import onnxruntime
import requests
from materials import mock_server, onnx_classifier
from stopwatch import SLOW, loop, step

address = mock_server({"scale": 0.5}, seconds=0.04)
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(onnx_classifier(), options)
crops = np.ones((8, 3, 48, 192), np.float32)
with loop():
    for page in range(40):
        if SLOW or page == 0:
            with step():
                reply = requests.post(address, json=[page] if SLOW else list(range(40)))  # cause: remote-wait
        with step():
            session.run(None, {"x": crops * reply.json()["scale"]})
