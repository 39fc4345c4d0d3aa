"""What becomes of a launch's files never harms the program, and a reader is told when they are damaged."""

import os
import signal
import sys

import pytest
from support import PIPELINE, paths_of, run_python

import pipeinstr

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="files are mapped on Linux only")
ON = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_OUTPUT_DIR": "out"}
CUT = """
import faulthandler, glob, mmap, os, signal
def cut(size):
    for path in glob.glob("out/.live/*/*"): os.truncate(path, size)
"""


@pytest.mark.parametrize("size", [0, 5000, 70_000])
@pytest.mark.parametrize(("ending", "code"), [("", 0), ("os.kill(os.getpid(), 9)", -9)])
@pytest.mark.both_recorders
def test_files_that_are_cut_short_meanwhile_lose_nothing(script, tmp_path, size, ending, code):
    done = script(
        PIPELINE, CUT, f"for n in range(100): predict(); n in (20, 50) and cut({size})", ending, code=code, **ON
    )
    report = pipeinstr.load(tmp_path / "out")
    assert (set(paths_of(report, "calls").values()), report.notes) == ({100}, [])
    assert "warning" not in done.stderr


@pytest.mark.parametrize(
    "steps",
    [
        "faulthandler.enable(); predict()",
        "predict(); faulthandler.enable(); work(1000); predict()",
        "predict(); faulthandler.enable(); work(1000); predict()\nsignal.signal(7, print); work(1000); predict()",
    ],
    ids=["before ours", "after ours", "one too many"],
)
def test_the_programs_own_handler_never_hears_of_it(script, steps):
    done = script(PIPELINE, CUT, steps, "cut(0); predict(); predict()", **ON)
    assert (done.stdout, "Fatal" in done.stderr, "Summary Data" in done.stderr) == ("", False, True)


def test_the_program_goes_on_even_if_faulthandler_hears_of_it_first(script):
    steps = "for _ in range(20_000): predict()\nfaulthandler.enable(); cut(0); predict(); print('on')"
    assert script(PIPELINE.replace("now += ms * 1_000_000", "now += 1"), CUT, steps, **ON).stdout == "on\n"


@pytest.mark.parametrize(
    ("steps", "dumps"),
    [
        ("predict()", 0),
        ("faulthandler.enable(); predict()", 1),
        ("predict(); faulthandler.enable(); work(1000); predict()", 1),
        ("predict(); faulthandler.enable(); work(1000); predict(); faulthandler.disable()", 0),
    ],
)
@pytest.mark.parametrize("how", ["memory[0]", "signal.raise_signal(signal.SIGBUS)"])
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer has a handler of its own")
def test_the_programs_own_bus_error_still_ends_it(script, steps, dumps, how):
    mapped = "file = open('own', 'w+b'); file.truncate(10); memory = mmap.mmap(file.fileno(), 10); file.truncate(0)"
    done = script(PIPELINE, CUT, steps, mapped, how, code=-signal.SIGBUS, timeout=60, **ON)
    assert done.stderr.count("Fatal Python error") == dumps


@pytest.mark.parametrize("size", [0, 5000, 70_000])
def test_a_reader_says_that_calls_are_missing(script, tmp_path, size):
    program = "import os; os.environ['INFER_BENCHMARK'] = 'auto'"
    script(program, PIPELINE, "predict(); os.kill(os.getpid(), 9)", code=-9, INFER_BENCHMARK_OUTPUT_DIR="out")
    os.truncate(next(tmp_path.glob("out/.live/*/*.rows")), size)
    printed = " ".join(run_python("-m", "pipeinstr", "report", tmp_path / "out").stdout.split())
    assert printed.startswith("pipeinstr: there are no figures, since calls are missing.")
    assert ".rows: cut short" in printed
