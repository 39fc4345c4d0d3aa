"""Each action changes the world that the next one is chosen in."""

import torch
from materials import mlp
from stopwatch import loop, step


class World:
    def __init__(self):
        self.state = torch.ones(1, 512)

    def apply(self, action):
        self.state = 0.9 * self.state + 0.1 * action


policy, world = mlp().eval(), World()
with torch.inference_mode(), loop():
    for _ in range(1000):
        with step():
            action = policy(world.state)
        world.apply(action)
