"""Small models, texts, pictures and a mock server for the programs."""

import io
import json
import random
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
WORDS = ["the", "film", "was", "slow", "but", "her", "acting", "made", "it", "worth", "a", "second", "look"]


def texts(count, words=10):
    return [" ".join(random.Random(seed).choices(WORDS, k=words)) for seed in range(count)]


def mlp(width=512, layers=4):
    from torch import nn

    return nn.Sequential(*[part for _ in range(layers) for part in (nn.Linear(width, width), nn.ReLU())])


def convnet():
    from torch import nn

    layers = []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(0.2), nn.Linear(64, 10))


def small_gpt():
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(n_layer=2, n_embd=256, n_head=4, vocab_size=2000, bos_token_id=0, eos_token_id=0)
    return GPT2LMHeadModel(config).eval()


def onnx_classifier():
    """The path of RapidOCR's text direction model, which takes N x 3 x 48 x 192."""
    return str(Path(find_spec("rapidocr_onnxruntime").origin).parent / "models/ch_ppocr_mobile_v2.0_cls_infer.onnx")


def jpeg(side):
    from PIL import Image

    file = io.BytesIO()
    Image.frombytes("RGB", (side, side), random.randbytes(3 * side * side)).save(file, "JPEG")
    return file.getvalue()


def mock_server(reply, seconds, admits=lambda: True):
    """Answers a POST with `reply` after `seconds`, or with a 429 unless it `admits()`. Returns its address."""
    body = json.dumps(reply).encode()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            if admits():
                time.sleep(seconds)
                self.send_response(200)
            else:
                self.send_response(429)
                self.send_header("Retry-After-Ms", "250")
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    ThreadingHTTPServer.request_queue_size = 64
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"
