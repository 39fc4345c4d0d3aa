"""A model that torch.compile replays as a CUDA graph. Timing must not break its capture."""

import torch
from materials import DEVICE, IS_GPU, ROWS, WIDTH, host_work, network, print_seconds_of, warm_up

# A CPU has no graphs, and compiling for it would only take long.
options = {"mode": "reduce-overhead"} if IS_GPU else {"backend": "eager"}
model, batch = torch.compile(network(), **options), torch.randn(ROWS, WIDTH)


def preprocess():
    host_work(30_000)
    return batch.to(DEVICE)


def infer(inputs):
    return model(inputs)


def postprocess(scores):
    labels = scores.argmax(1).cpu()
    host_work(15_000)
    return labels


def run(passes):
    for _ in range(passes):
        inputs = preprocess()
        scores = infer(inputs)
        postprocess(scores)


warm_up(lambda: postprocess(infer(preprocess())))
if __name__ == "__main__":
    print_seconds_of(run)
