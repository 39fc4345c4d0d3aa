"""A file that is edited while the program runs never has the wrong call blamed."""

import sys

import pytest
from support import write_script

import pipeinstr

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs the native sampler")

STEPS = """
import time
from functools import partial
from pipeinstr import benchmark
resize = partial(time.sleep, 0.01)  # native code, so only the source says which of the two is called
upload = partial(time.sleep, 0)
model = benchmark.timeit_with_options("model", stage="inference")(lambda: None)
def run():
    for _ in range(20):
        resize()
        upload()
        model()
def edit():
    text = open(__file__).read()
    open(__file__, "w").write(text.replace("resize()\\n        upload()", "upload()\\n        resize()"))
"""
RUN_PATH = (
    "import os, runpy, time; time.sleep(0.1); steps = runpy.run_path('steps.py'); steps['edit'](); steps['run']()"
)
AUTO = {"INFER_BENCHMARK": "auto", "INFER_BENCHMARK_OUTPUT_DIR": "out"}


def largest_row_and_note(tmp_path):
    report = pipeinstr.load(tmp_path / "out")
    return report.breakdown()[0]["name"], any("may have changed since it ran" in note for note in report.notes)


@pytest.fixture(autouse=True)
def steps(tmp_path):
    write_script(tmp_path / "steps.py", STEPS)


@pytest.mark.parametrize(
    "program",
    [
        "import steps; steps.edit(); steps.run()",
        "import os, steps; steps.run(); os.remove('steps.py')",
        f"{STEPS}\nedit(); run()",
        "import os, steps; steps.edit()\nif not os.fork(): steps.run(); raise SystemExit\nos.wait()",
    ],
    ids=["a module", "one that is removed", "the script", "in a worker"],
)
def test_the_source_that_ran_is_the_one_that_is_read(script, tmp_path, program):
    script(program, **AUTO)
    assert largest_row_and_note(tmp_path) == ("resize", False)


@pytest.mark.parametrize(
    ("program", "code"),
    [
        ("import os, steps; steps.run(); steps.edit(); os.kill(os.getpid(), 9)", -9),
        (RUN_PATH, 0),
        (f"{RUN_PATH}; os.utime('steps.py', (0, 0))", 0),
        ("import importlib, steps; steps.run(); steps.edit(); importlib.reload(steps)", 0),
    ],
    ids=["the process is gone", "it was not imported", "its time was put back", "it was imported twice"],
)
def test_where_that_is_not_at_hand_rows_are_named_by_line(script, tmp_path, program, code):
    script(program, code=code, **AUTO)
    assert largest_row_and_note(tmp_path) == ("run line 10", True)


def test_a_killed_launch_leaves_no_source_behind_and_is_read_from_the_files(script, tmp_path):
    script("import os, steps; steps.run(); password = 'hunter2'; os.kill(os.getpid(), 9)", code=-9, **AUTO)
    assert largest_row_and_note(tmp_path) == ("resize", False)
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.glob("out/.live/*/*"))
