"""The inputs are prepared on a stream of their own, beside the model's work on the pass before."""

import contextlib

import torch
from materials import DEVICE, IS_GPU, ROWS, WIDTH, host_work, network, print_seconds_of, warm_up

model, batch = network(), torch.randn(ROWS, WIDTH)
if IS_GPU:
    batch, side = batch.pin_memory(), torch.cuda.Stream()
results = []


def preprocess():
    host_work(15_000)
    with torch.cuda.stream(side) if IS_GPU else contextlib.nullcontext():
        inputs = torch.nn.functional.normalize(batch.to(DEVICE, non_blocking=True))
    if IS_GPU:
        torch.cuda.current_stream().wait_stream(side)
        inputs.record_stream(torch.cuda.current_stream())
    return inputs


def infer(inputs):
    return model(inputs)


def postprocess(scores):
    results.append(scores.argmax(1))


def run(passes):
    for _ in range(passes):
        inputs = preprocess()
        scores = infer(inputs)
        postprocess(scores)


warm_up(lambda: postprocess(infer(preprocess())))
if __name__ == "__main__":
    print_seconds_of(run)
