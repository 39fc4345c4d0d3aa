"""A small detector in a plain loop, with hand-written box filtering. It does not mention pipeinstr."""

import numpy as np
import torch

torch.manual_seed(0)
model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 8, 5, 4), torch.nn.AdaptiveAvgPool2d(4), torch.nn.Flatten(), torch.nn.Linear(128, 1000)
).eval()
frames = np.random.default_rng(0).integers(0, 255, (40, 480, 640, 3), np.uint8)


def prepare(frame):
    return torch.from_numpy(frame / 255).permute(2, 0, 1)[None].float()


def iou(a, b):
    both = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return both / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - both)


def nms(rows):
    boxes, kept = np.c_[rows[:, :2] * 3000, rows[:, :2] * 3000 + 30], []
    for at in np.argsort(-rows[:, 4]):
        if all(iou(boxes[at], boxes[other]) < 0.5 for other in kept):
            kept.append(at)
    return kept


with torch.no_grad():
    for frame in frames:
        rows = model(prepare(frame))
        kept = nms(rows.view(-1, 5).numpy())
print(f"{len(kept)} boxes in the last frame")
