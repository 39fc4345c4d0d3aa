"""DistilBERT behind FastAPI, in two uvicorn workers. Stop it with Ctrl-C to get one report for both.

INFER_BENCHMARK=auto python examples/server.py [--port 8000]
curl 'http://127.0.0.1:8000/classify?text=A+delight'
"""

import argparse
import os
from contextlib import asynccontextmanager

import uvicorn
from fastapi import FastAPI, Request

WORKERS = 2


@asynccontextmanager
async def lifespan(app: FastAPI):
    # Imported here, so that only the workers load torch.
    import torch
    from transformers import pipeline

    torch.set_num_threads(max(1, (os.cpu_count() or 1) // WORKERS))
    app.state.classifier = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    app.state.classifier("A warm-up")
    yield


app = FastAPI(lifespan=lifespan)


@app.get("/classify")
def classify(request: Request, text: str) -> dict[str, str | float]:
    return request.app.state.classifier(text)[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve sentiment analysis on this machine.")
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    uvicorn.run(
        "server:app", host="127.0.0.1", port=port, workers=WORKERS, access_log=False, timeout_worker_healthcheck=60
    )
