"""Runs on a core that another program keeps busy. It needs Linux."""

import os
import subprocess
import sys

import torch
from materials import mlp
from stopwatch import SLOW, loop, step

os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
model, batches = mlp().eval(), torch.rand(100, 256, 512)
# It ends by itself if this program is killed.
spin = f"import os\nwhile {SLOW} and os.getppid() == {os.getpid()}: pass"
with subprocess.Popen([sys.executable, "-S", "-c", spin]) as rival:
    with torch.inference_mode(), loop():
        for batch in batches:
            with step():
                model(batch)  # cause: busy-machine, no core
    rival.kill()
