"""Whatever has become of stderr, the program ends as it would without a report."""

import os
import subprocess
import sys

import pytest
from support import PIPELINE, clean_environment, write_script

pytestmark = [pytest.mark.subprocess, pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")]


def exit_code(tmp_path, stderr, *source):
    program = write_script(tmp_path / "program.py", PIPELINE, *source, "predict()")
    environment = clean_environment(INFER_BENCHMARK=1, INFER_BENCHMARK_MISTAKE="gives a warning too")
    return subprocess.run([sys.executable, program], stderr=stderr, env=environment, timeout=60).returncode


def test_a_full_disk(tmp_path):
    with open("/dev/full", "w") as full:
        assert exit_code(tmp_path, full) == 0
    assert exit_code(tmp_path, subprocess.DEVNULL, "import sys; sys.stderr = open('/dev/full', 'w')") == 0


@pytest.mark.parametrize("before", ["", "import signal; signal.signal(signal.SIGPIPE, signal.SIG_DFL)"])
def test_a_pipe_with_no_reader(tmp_path, before):
    read, write = os.pipe()
    os.close(read)
    with open(write, "wb") as pipe:
        assert exit_code(tmp_path, pipe, before) == 0


def test_a_full_pipe_that_nobody_empties(tmp_path):
    fill = """
        import os, pipeinstr.common.stderr
        pipeinstr.common.stderr._PATIENCE_MS = 10
        read, write = os.pipe()
        os.set_blocking(write, False)
        os.write(write, bytes(1 << 24))
        os.set_blocking(write, True)
        os.dup2(write, 2)
        """
    assert exit_code(tmp_path, subprocess.DEVNULL, fill) == 0


@pytest.mark.parametrize(
    "opening",
    [
        "file = open('mine', 'w'); file.write('mine'); file.flush()",
        "os.write(ctypes.CDLL(None).open(b'mine', os.O_RDWR | os.O_CREAT, 0o600), b'mine')",
    ],
    ids=["by Python", "by native code"],
)
def test_a_file_that_took_over_the_descriptor_is_left_alone(script, tmp_path, opening):
    script(PIPELINE, "import ctypes, os; os.close(2)", opening, "predict()", INFER_BENCHMARK=1)
    assert (tmp_path / "mine").read_text() == "mine"


@pytest.mark.parametrize(
    "redirection",
    ["os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 2)", "os.close(2); sys.stderr = open('log', 'w')"],
)
def test_a_redirection_gets_the_report(script, tmp_path, redirection):
    script(
        PIPELINE, "import os, sys", redirection, "print('first', end='', file=sys.stderr); predict()", INFER_BENCHMARK=1
    )
    assert (tmp_path / "log").read_text().startswith("first\n")
    assert "Summary Data" in (tmp_path / "log").read_text()


def test_the_report_follows_a_redirection_to_a_log_that_is_read_too(script, tmp_path):
    script(PIPELINE, "import os; log = open('log', 'w+'); os.dup2(log.fileno(), 2); predict()", INFER_BENCHMARK=1)
    assert "Summary Data" in (tmp_path / "log").read_text()
