"""The modules whose import brings the recorder."""

from __future__ import annotations

import os
import sys
from io import FileIO

from pipeinstr.common.interrupts import ignoring

ENTRY_POINT_GROUP = "pipeinstr.adapters"

# Each adapter, with the package whose import loads it. An inner module would not do: one that it hooks might be
# half imported then. An adapter has HOOKS or REQUEST_HOOKS, or an install(recorder, package) of its own,
# which may return further hooks.
ADAPTERS = {
    "asyncio_tasks": "asyncio.base_events",
    "thread_pools": "concurrent.futures.thread",
    "torch.calls": "torch",
    "torch.evidence": "torch",
    "transformers.pipelines": "transformers",
    "transformers.generate": "transformers",
    "transformers.tokenizers": "transformers",
    "transformers.processors": "transformers",
    "transformers.evidence": "transformers",
    "tokenizers": "tokenizers",
    "sentence_transformers": "sentence_transformers",
    "onnxruntime": "onnxruntime",
    "rapidocr": "rapidocr",
    "rapidocr_onnxruntime": "rapidocr_onnxruntime",
    "ultralytics": "ultralytics",
    "diffusers": "diffusers",
    "sklearn": "sklearn",
    "xgboost": "xgboost",
    "lightgbm": "lightgbm",
    "keras": "keras",
    "jax": "jax",
    "http.openai": "openai",
    "web.starlette": "starlette",
    "web.fastapi": "fastapi",
    "web.litserve": "litserve",
    "web.flask": "flask",
    "web.django": "django",
    "http.requests": "requests",
    "http.httpx": "httpx",
    "http.httpx2": "httpx2",
    "http.urllib": "urllib.request",
}
# These have only hooks on loading.
_LOADERS = ("huggingface_hub", "safetensors", "timm", "joblib")
# And these say how a process ends.
_RUNNERS = ("multiprocessing.util", "socketserver", "uvicorn.server")

HOOKED_MODULES = {*ADAPTERS.values(), *_LOADERS, *_RUNNERS}


def has_other_adapters() -> bool:
    """Whether any installed package may bring an adapter. `importlib.metadata` would take ten times as long to say."""
    for folder in sys.path:
        with ignoring(OSError):
            entries = [entry for entry in os.listdir(folder or ".") if entry.endswith((".dist-info", ".egg-info"))]
            if any(_names_our_group(os.path.join(folder, entry, "entry_points.txt")) for entry in entries):
                return True
    return False


def _names_our_group(path: str) -> bool:
    if not os.access(path, os.R_OK):
        return False
    with FileIO(path) as file:
        return ENTRY_POINT_GROUP.encode() in file.readall()
