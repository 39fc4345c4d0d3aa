"""Runs a program without pipeinstr: `reference.py DEVICE PASSES PROGRAM [TRACE TRACED_PASSES]`.

It prints its loop's seconds. Given a file, it runs the loop again under torch.profiler, with its stages marked.
"""

import importlib
import sys
from pathlib import Path

import torch
from trace_stages import STAGE_OF_FUNCTION


def marked(function, stage):
    def run(*args):
        with torch.profiler.record_function(stage):
            return function(*args)

    return run


def write_trace(program, materials, path, passes):
    for name, stage in STAGE_OF_FUNCTION.items():
        setattr(program, name, marked(getattr(program, name), stage))
    activities = [torch.profiler.ProfilerActivity.CPU]
    if materials.IS_GPU:
        activities.append(torch.profiler.ProfilerActivity.CUDA)
    # A service's threads start and end inside the block, since torch can crash if they work as it starts or stops.
    settings = torch._C._profiler._ExperimentalConfig(profile_all_threads=hasattr(program, "CLIENTS"))
    with torch.profiler.profile(activities=activities, experimental_config=settings) as profiler:
        program.run(passes)
        materials.wait_for_device()
    profiler.export_chrome_trace(path)


def main():
    sys.path.insert(0, str(Path(__file__).with_name("programs")))
    program, materials = importlib.import_module(sys.argv[3]), importlib.import_module("materials")
    materials.print_seconds_of(program.run)
    if len(sys.argv) > 4:
        write_trace(program, materials, sys.argv[4], int(sys.argv[5]))


if __name__ == "__main__":
    main()
