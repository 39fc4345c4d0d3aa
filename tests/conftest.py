import os
import signal
import sys

import pytest
from hypothesis import settings
from shell import clean_own_environment

# Before pipeinstr and the libraries read their variables.
WAS_STARTED_TIMED = "pipeinstr" in sys.modules and os.environ.keys() & {"INFER_BENCHMARK", "PIPELINE_BENCHMARK"}
clean_own_environment()

from support import FAKE_TIME, Rig, run_python, write_script

import pipeinstr
from pipeinstr.common import stderr

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")
# A shell starts background jobs with Ctrl-C ignored, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
STARTS_A_PROCESS = {"script", "run_python", "started", "torchrun", "resting_browser"}


def pytest_configure():
    if WAS_STARTED_TIMED:  # by pipeinstr.pth, which only a new start can undo
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if STARTS_A_PROCESS & {*item.fixturenames, *item.function.__code__.co_names}:
            item.add_marker(pytest.mark.subprocess)


@pytest.fixture(autouse=True)
def fresh_globals():
    pipeinstr.set_inference_operations([])
    stderr._warned.clear()


@pytest.fixture
def bm():
    return Rig()


@pytest.fixture
def script(request, tmp_path):
    """Runs source code as a program in a scratch folder, with keywords as environment variables.

    Under the `warm` marker it starts with that library imported. `warm=None` asks for a fresh process again.
    """
    marker = request.node.get_closest_marker("warm")

    def run(*parts, warm=marker and marker.args[0], **options):
        return run_python(write_script(tmp_path / "program.py", *parts), cwd=tmp_path, warm=warm, **options)

    return run


@pytest.fixture
def auto(script, tmp_path):
    """Runs source code under `auto` and gives its report. What it prints must be the same with timing off.

    With `fake_time`, the clock moves only when the program calls `work(ms)`.
    """

    def run(*parts, compare=True, misfits=False, fake_time=False, INFER_BENCHMARK="auto", **options):
        def run_under(mode):
            if not fake_time:
                return script(*parts, INFER_BENCHMARK=mode, **options)
            # Switched on by the program, since pipeinstr.pth would start pipeinstr before the clock is faked.
            return script(f"import os; os.environ['INFER_BENCHMARK'] = '{mode}'", FAKE_TIME, *parts, **options)

        options.setdefault("INFER_BENCHMARK_OUTPUT_DIR", "out")
        done = run_under(INFER_BENCHMARK)
        assert "pipeinstr: warning" not in done.stderr
        assert not compare or done.stdout == run_under(0).stdout
        report = pipeinstr.load(tmp_path / "out")
        report.stdout = done.stdout
        assert misfits == any("does not fit" in note for note in report.notes)
        return report

    return run
