"""The report at exit is made by a process of its own, which the program hardly notices."""

import os
import sys

import pytest
from support import PIPELINE, paths_of

import pipeinstr

pytestmark = pytest.mark.skipif(os.name != "posix", reason="elsewhere the program makes the report itself")
ON = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_OUTPUT_DIR": "out"}
# Registered before pipeinstr's, so it runs after the report.
LAST = """
import atexit, os, signal, sys
atexit.register(lambda: print([name for name in ("pipeinstr.analysis", "prettytable") if name in sys.modules]))
"""


def assert_reported(done, tmp_path):
    assert (done.stderr.count("Summary Data"), "warning" in done.stderr) == (1, False)
    assert paths_of(pipeinstr.load(tmp_path / "out"), "calls")["predict"] == 1


@pytest.mark.parametrize(
    "before",
    [
        "",
        "signal.signal(signal.SIGCHLD, lambda *_: print('a child'))",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)",
        "os.close(0)",
        "os.environ.update(PYTHONPATH='.', PYTHONIOENCODING='utf-16'); open('json.py', 'w').write('1/0')",
        "import textwrap; textwrap.fill = None; sys.setrecursionlimit(80)",
    ],
    ids=["plain", "a handler", "ignored", "no stdin", "settings", "patches"],
)
def test_the_program_loads_nothing_that_analyses(script, tmp_path, before):
    done = script(LAST, PIPELINE, "predict()", before, **ON)
    assert done.stdout == "[]\n"
    assert_reported(done, tmp_path)


@pytest.mark.parametrize("executable", ["'/bin/echo'", "'/absent/python'", "None", "os.path.abspath('python')"])
def test_without_a_python_to_start_the_program_reports_itself(script, tmp_path, executable):
    (tmp_path / "python").write_text("#!/bin/sh\necho broken; exit 1")
    (tmp_path / "python").chmod(0o755)
    done = script(LAST, PIPELINE, f"predict(); sys.executable = {executable}", **ON)
    assert done.stdout == "['pipeinstr.analysis', 'prettytable']\n"
    assert_reported(done, tmp_path)


@pytest.mark.parametrize(
    ("handler", "number"), [("signal.default_int_handler", "INT"), ("lambda *_: sys.exit(1)", "TERM")]
)
def test_an_interrupt_during_the_report_gives_one_line_and_keeps_the_journal(script, tmp_path, handler, number):
    (tmp_path / "python").write_text(f"#!/bin/sh\nsleep 0.2; kill -{number} $PPID; exec sleep 100")
    (tmp_path / "python").chmod(0o755)
    program = f"signal.signal(signal.SIG{number}, {handler}); predict(); sys.executable = os.path.abspath('python')"
    done = script(LAST, PIPELINE, program, "sys.exit(7)", code=7, timeout=60, **ON)
    assert (
        done.stderr
        == f"pipeinstr: warning: the report was interrupted. To see it, run: pipeinstr report {tmp_path}/out\n"
    )
    assert paths_of(pipeinstr.load(tmp_path / "out"), "calls")["predict"] == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs the native sampler")
def test_source_that_is_in_no_file_goes_along(script):
    program = """
        import linecache, time
        from pipeinstr import benchmark
        model, cell = benchmark.timeit(lambda: None), "for _ in range(200):\\n    time.sleep(0.005)\\n    model()\\n"
        linecache.cache["<cell>"] = 0, None, cell.splitlines(True), "<cell>"
        exec(compile(cell, "<cell>", "exec"))
        """
    assert "time.sleep (<cell>:2)" in " ".join(script(program, INFER_BENCHMARK="auto").stderr.split())


def test_a_program_that_forbids_new_processes_reports_itself(script, tmp_path):
    forbid = "import sys; sys.addaudithook(lambda event, _: event == 'os.posix_spawn' and 1 / 0)"
    assert_reported(script(PIPELINE, "predict()", forbid, **ON), tmp_path)
