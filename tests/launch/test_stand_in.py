"""The stand-in prints where the first process would, and keeps nobody waiting on a pipe."""

import sys

import pytest
from support import PIPELINE, write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture
def in_a_worker(script, tmp_path):
    """Runs one line in a forked worker of a first process that never imports pipeinstr."""
    write_script(tmp_path / "model.py", PIPELINE, "if __name__ == '__main__': predict(); print(42)")

    def run(line, before="", after="", **variables):
        program = f"if not os.fork():\n import model\n {line}\n os._exit(0)\nos.wait()"
        start = "import os, subprocess, sys, time"
        return script(start, before, program, after, timeout=60, INFER_BENCHMARK=1, TMPDIR=tmp_path, **variables)

    return run


def test_a_captured_child_starts_it(in_a_worker):
    line = "print(subprocess.run([sys.executable, 'model.py'], capture_output=True).stdout.decode(), flush=True)"
    done = in_a_worker(line)
    assert done.stdout.strip() == "42"
    assert done.stderr.count("Summary Data") == 1


def test_it_drops_inheritable_descriptors(in_a_worker):
    before = "read, write = os.pipe(); os.set_inheritable(write, True)"
    assert in_a_worker("model.predict()", before, "os.close(write); print(os.read(read, 1))").stdout == "b''\n"


def test_it_follows_the_first_process_out_of_a_redirection(in_a_worker):
    before = "usual, (read, write) = os.dup(2), os.pipe(); os.dup2(write, 2); os.close(write)"
    done = in_a_worker("model.predict()", before, "os.dup2(usual, 2); print(os.read(read, 1))")
    assert done.stdout == "b''\n"
    assert "Summary Data" in done.stderr


def test_a_daemon_does_not_keep_the_output_open(in_a_worker, tmp_path):
    write_script(
        tmp_path / "daemon.py",
        """
        import os, time, model
        model.predict()
        print(flush=True)
        for _ in range(2000):
            if os.path.exists("stop"): break
            time.sleep(0.05)
        """,
    )
    line = "subprocess.Popen([sys.executable, 'daemon.py'], stdout=-1, stderr=subprocess.DEVNULL).stdout.readline()"
    try:
        assert "Iters 1," in in_a_worker(line).stderr
    finally:
        (tmp_path / "stop").touch()


def test_a_mock_of_subprocess_is_not_called(in_a_worker):
    line = "m = mock.patch('subprocess.Popen').start(); model.predict(); print(m.call_count, flush=True)"
    done = in_a_worker(line, "from unittest import mock")
    assert done.stdout == "0\n"
    assert "Summary Data" in done.stderr
