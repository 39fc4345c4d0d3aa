"""Training with gradient accumulation, then validation."""

import torch
from materials import convnet
from stopwatch import loop, step

model = convnet()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches, labels = torch.randn(32, 16, 3, 64, 64), torch.randint(10, (16,))
with loop():
    for number, images in enumerate(batches):
        with step():
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        with step():
            loss.backward()
        if number % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()
with torch.no_grad():
    model.eval()(batches[0])
