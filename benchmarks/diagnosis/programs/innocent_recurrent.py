"""A character model that is fed its own last output."""

import torch
from stopwatch import loop, step


class Writer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(100, 512)
        self.cell = torch.nn.GRUCell(512, 512)
        self.head = torch.nn.Linear(512, 100)

    def forward(self, letter, state):
        state = self.cell(self.embed(letter), state)
        return self.head(state), state


model = Writer().eval()
letter, state = torch.tensor([1]), torch.zeros(1, 512)
with torch.no_grad(), loop():
    for _ in range(800):
        with step():
            logits, state = model(letter, state)
        letter = logits.argmax(1)
