"""The cause of a failed launch is what the program said, whatever pipeinstr prints around it."""

import sys

import pytest
from support import clean_environment, write_script

from pipeinstr.experiment import supervising

pytestmark = pytest.mark.subprocess
TIMED_CALLS = """
import os, signal, sys
from pipeinstr import benchmark
net = benchmark.timeit_with_options("net", stage="inference")(lambda: None)
for _ in range(3):
    net()
"""
WITH_A_LOGGER = """
class Logger:
    def write(self, text):
        for line in text.splitlines():
            print("INFO", line, file=sys.__stderr__)
    def flush(self): pass
sys.stderr = Logger()
"""


@pytest.fixture
def failure_of(tmp_path, monkeypatch):
    monkeypatch.setattr(supervising.signal, "signal", lambda *_: None)  # pytest keeps its own handlers

    def run(*arguments, **variables):
        environment = clean_environment(INFER_BENCHMARK="auto", **variables)
        return supervising.supervise([sys.executable, *arguments], environment, tmp_path).failure

    return run


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("raise KeyError('no model')", "exit code 1: KeyError: 'no model'"),
        ("raise RuntimeError('out of memory\\nTry less.')", "exit code 1: RuntimeError: out of memory"),
        ("sys.exit('no more frames')", "exit code 1: no more frames"),
        ("benchmark.collect(); sys.exit('after a report')", "exit code 1: after a report"),
        ("print('giving up', end='', flush=True); sys.exit(3)", "exit code 3: giving up"),
        ("sys.exit(3)", "exit code 3: it printed nothing"),
        (WITH_A_LOGGER + "sys.exit('no more frames')", "exit code 1: INFO no more frames"),
        ("benchmark.collect(); os.kill(os.getpid(), signal.SIGKILL)", "killed: signal 9 (Killed)"),
    ],
    ids=["traceback", "long error", "message", "collected", "open line", "bare code", "logger", "signal"],
)
def test_after_timed_calls(failure_of, tmp_path, ending, cause):
    log = tmp_path / "output.log"
    failure = failure_of(write_script(tmp_path / "program.py", TIMED_CALLS, ending), INFER_BENCHMARK_TYPO=1)
    assert failure.replace("Killed: 9", "Killed") == cause  # as macOS names it
    assert "Summary Data" in log.read_text()
    assert "pipeinstr: warning" in log.read_text()


def test_a_line_of_ours_that_looks_like_an_error(failure_of, tmp_path):
    program = """
    @benchmark.timeit_with_options("ParseError")
    def entry(): net()
    benchmark.reset()
    entry()
    sys.exit("no more frames")
    """
    assert failure_of(write_script(tmp_path / "program.py", TIMED_CALLS, program)) == "exit code 1: no more frames"
    assert "\nParseError" in (tmp_path / "output.log").read_text()


def test_the_command_speaks_for_itself(failure_of):
    assert (
        failure_of("-m", "pipeinstr", "run", "gone.py") == "exit code 2: pipeinstr: gone.py: no such script or command"
    )
