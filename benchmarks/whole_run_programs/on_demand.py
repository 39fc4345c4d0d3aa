"""Reads a loop's name and a number of passes, runs those, and prints their seconds and its own resident bytes."""

import os
import sys
from pathlib import Path
from time import perf_counter

import torch
from steps import nms, pyinstrument_if_asked

if "--with-distilbert" in sys.argv:
    from transformers import pipeline

    classify = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
tiny, one_row = torch.nn.Sequential(torch.nn.Linear(4, 4)).eval().requires_grad_(False), torch.zeros(1, 4)
LOOPS = {
    "python": lambda: nms(None),
    "python_and_call": lambda: nms(tiny(one_row)),
    "model": lambda: classify("A warm, funny film that earns every one of its tears."),
    "calls": lambda: sorted(tiny(one_row)[0].tolist()),
}

with pyinstrument_if_asked():
    for line in sys.stdin:
        name, passes = line.split()
        start = perf_counter()
        for _ in range(int(passes)):
            LOOPS[name]()
        seconds = perf_counter() - start
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        print(seconds, pages * os.sysconf("SC_PAGE_SIZE"), flush=True)
