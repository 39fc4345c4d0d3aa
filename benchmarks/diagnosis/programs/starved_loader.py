"""A DataLoader whose worker decodes large pictures in full, only to shrink them."""

import io

import numpy as np
import torch
from materials import convnet, jpeg
from PIL import Image
from stopwatch import SLOW, loop, step
from torch.utils.data import DataLoader, Dataset


class Photos(Dataset):
    file = jpeg(1100 if SLOW else 64)

    def __len__(self):
        return 96

    def __getitem__(self, index):
        picture = Image.open(io.BytesIO(self.file)).resize((64, 64))
        return torch.from_numpy(np.array(picture)).permute(2, 0, 1)


model = torch.nn.Sequential(torch.nn.Upsample(160), convnet()).eval()
loader = DataLoader(Photos(), batch_size=8, num_workers=1)
with torch.no_grad(), loop():
    for images in loader:  # cause: starved, resize
        with step():
            model(images / 255)
