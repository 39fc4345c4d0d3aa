"""The usual loop. The host waits in `.cpu()`, where a plain timer would put the model's time."""

import torch
from materials import DEVICE, ROWS, WIDTH, host_work, network, print_seconds_of, warm_up

model, batch = network(), torch.randn(ROWS, WIDTH)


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
