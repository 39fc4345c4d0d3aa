"""A predict function that builds the net and reads its checkpoint each time."""

import tempfile

import torch
from materials import mlp
from stopwatch import SLOW, loop, step


def load_model(path):
    model = mlp(1024)
    model.load_state_dict(torch.load(path))  # cause: reload
    return model.eval()


def predict(rows):
    with step():
        model = load_model(checkpoint.name) if SLOW else loaded
    with step(), torch.no_grad():
        return model(rows).argmax(1)


with tempfile.NamedTemporaryFile() as checkpoint:
    torch.save(mlp(1024).state_dict(), checkpoint.name)
    loaded = None if SLOW else load_model(checkpoint.name)
    batches = torch.randn(20, 32, 1024)
    with loop():
        for batch in batches:
            predict(batch)
