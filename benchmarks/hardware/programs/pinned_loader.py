"""A loop that never waits, so the loader's time is hidden behind the device's work."""

import torch
from materials import DEVICE, IS_GPU, ROWS, WIDTH, host_work, network, print_seconds_of, warm_up

model, batch = network(), torch.randn(ROWS // 8, WIDTH)
counts = torch.zeros(WIDTH, device=DEVICE)


class Batches(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        host_work(20_000)
        return batch


loader = iter(torch.utils.data.DataLoader(Batches(), batch_size=None, pin_memory=IS_GPU))


def preprocess():
    return next(loader).to(DEVICE, non_blocking=True).repeat(8, 1)


def infer(inputs):
    return model(inputs)


def postprocess(scores):
    counts.add_(scores.softmax(1).sum(0))


def run(passes):
    for _ in range(passes):
        inputs = preprocess()
        scores = infer(inputs)
        postprocess(scores)


warm_up(lambda: postprocess(infer(preprocess())))
if __name__ == "__main__":
    print_seconds_of(run)
