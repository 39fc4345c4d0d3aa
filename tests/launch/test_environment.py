"""The global benchmark: its flags, and its report at exit."""

import os
import pty
import subprocess
import sys

import pytest
from support import FAKE_TIME, PIPELINE, clean_environment, read_csv, write_script

from pipeinstr.config import read_config

ON = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_OUTPUT_DIR": "out"}


def recorded(tmp_path):
    return {row["path"]: int(row["calls"]) for row in read_csv(tmp_path / "out/operations.csv")}


def test_off_costs_nothing(script, tmp_path):
    done = script(
        """
        import sys
        before = set(sys.modules)
        assert "pipeinstr" not in before
        from pipeinstr import benchmark
        for target in (len, dict, 3):
            assert benchmark.timeit(target) is benchmark.timeit_with_options("x")(target) is target
        assert benchmark.time_methods(dict) is benchmark.watch_generator(dict, "x") is dict
        with benchmark.span("block"):
            benchmark.count("things")
        benchmark.collect(1), benchmark.print_pipeline_data(), benchmark.print_profile()
        benchmark.save_pipeline_data("out")
        print(*{name.partition(".")[0] for name in set(sys.modules) - before} - {"__future__"})
        """,
        INFER_BENCHMARK_OUTPUT_DIR="out",
        INFER_BENCHMARK_TARGETS="json:dumps",
    )
    assert (done.stdout, done.stderr) == ("pipeinstr\n", "")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "on"), [("1", True), (' "TRUE"\r', True), ("'On'", True), ("", False), ("Null", False)]
)
def test_switches(text, on):
    config, mistakes = read_config({"INFER_BENCHMARK": text})
    assert (config.stage_view, mistakes) == (on, [])


def test_mistakes_are_one_warning_each(script):
    done = script(PIPELINE, PIPELINE_BENCHMARK="maybe", INFER_BENCHMARK_ITERS="-1", INFER_BENCHMARK_WARMUPS=3)
    assert sorted(line.removeprefix("pipeinstr: warning: ") for line in done.stderr.splitlines()) == [
        "INFER_BENCHMARK_ITERS='-1' is not valid: it accepts a whole number, 0 or more. It is ignored.",
        "INFER_BENCHMARK_WARMUPS is not a setting: the nearest is INFER_BENCHMARK_WARMUP. It is ignored.",
        "PIPELINE_BENCHMARK='maybe' is not valid: it accepts 1, true, yes, on or 0, false, no, off, none, null. "
        "It is ignored.",
    ]


@pytest.mark.both_recorders
def test_the_main_job(script, tmp_path):
    done = script(PIPELINE, "predict(); predict(); predict(); benchmark.collect(2); print('result')", **ON)
    assert done.stdout == "result\n"
    assert done.stderr.count("Summary Data") == 1
    assert (tmp_path / "out/summary.csv").read_text().splitlines()[:2] == [
        "Iters,Batch Size,Instances,Type,Avg Time Per Iter (ms),Avg Time Per Instance (ms)",
        "3,2,6,Preprocessing,2.00000000,1.00000000",
    ]
    assert [row["Operation"] for row in read_csv(tmp_path / "out/detail.csv")] == ["pre", "net", "post"]


@pytest.mark.parametrize(
    ("ending", "code"), [("", 0), ("raise SystemExit(7)", 7), ("1 / 0", 1), ("raise KeyboardInterrupt", -2)]
)
def test_report_at_exit(script, tmp_path, ending, code):
    done = script(
        PIPELINE, "predict(); benchmark.collect(4); predict()", "import os; os.chdir('/')", ending, code=code, **ON
    )
    assert done.stderr.count("Summary Data") == 2
    assert read_csv(tmp_path / "out/summary.csv")[0]["Instances"] == "8"


def test_which_view_goes_where(script, tmp_path):
    both = script(PIPELINE, "predict()", PIPELINE_BENCHMARK=1, **ON)
    assert "Preprocessing" in both.stderr
    assert "    -> net" in both.stderr
    assert "Step" in read_csv(tmp_path / "out/pipeline/detail.csv")[0]
    tree = script(PIPELINE, "predict()", PIPELINE_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR="~/out", HOME=tmp_path)
    assert "Preprocessing" not in tree.stderr
    assert read_csv(tmp_path / "out/detail.csv")[0] == {"Step": "1", "Operation": "predict", "Time (ms)": "11.00000000"}
    assert not (tmp_path / "out/pipeline").exists()


def test_an_unwritable_folder_is_one_warning(script, tmp_path):
    (tmp_path / "out").write_text("a file")
    done = script(PIPELINE, "predict(); benchmark.collect(); predict()", **ON)
    assert done.stderr.count("warning:") == 1
    assert done.stderr.count("Summary Data") == 2


def test_a_closed_stderr_changes_nothing(script):
    assert script(PIPELINE, "import sys; sys.stderr.close(); predict(); benchmark.collect()", **ON).stderr == ""


@pytest.mark.both_recorders
def test_warmup(script, tmp_path):
    done = script(PIPELINE, "for _ in range(5): predict()", INFER_BENCHMARK_WARMUP=2, **ON)
    assert "Warmup Data  (predict: Iters 2," in done.stderr
    assert set(recorded(tmp_path).values()) == {3}
    assert "Only warm-up calls ran" in script(PIPELINE, "predict()", INFER_BENCHMARK_WARMUP=2, **ON).stderr


REPEATED = {
    "function": ("def run(): return step()", "run()"),
    "generator": ("def run(): yield step()", "list(run())[0]"),
    "returned generator": ("def run(): return (step() for _ in 'x')", "list(run())[0]"),
    "coroutine": ("async def run(): return step()", "asyncio.run(run())"),
    "returned coroutine": ("def run(): return asyncio.to_thread(step)", "asyncio.run(run())"),
    "async generator": ("async def run(): yield step()", "asyncio.run(last(run()))"),
}


@pytest.mark.parametrize("kind", REPEATED)
@pytest.mark.both_recorders
def test_iters(script, tmp_path, kind):
    definition, call = REPEATED[kind]
    prelude = """
        import asyncio, itertools
        step = benchmark.timeit_with_options("step")(itertools.count(1).__next__)
        async def last(items): return [item async for item in items][-1]
        """
    source = f"@benchmark.timeit\n{definition}\nprint({call}, {call})"
    done = script(FAKE_TIME, prelude, source, INFER_BENCHMARK_WARMUP=2, INFER_BENCHMARK_ITERS=3, **ON)
    assert done.stdout == "5 6\n"
    assert recorded(tmp_path) == {"run": 3, "run > step": 3}
    assert "\r" not in done.stderr


def test_what_iters_does_not_repeat(script, tmp_path):
    done = script(PIPELINE, "predict(iter([1]))\nwith benchmark.span('block'): pass", INFER_BENCHMARK_ITERS=3, **ON)
    assert set(recorded(tmp_path).values()) == {1}
    assert "did not repeat predict" in done.stderr
    assert "cannot repeat the span block" in done.stderr


def test_iters_shows_progress_on_a_terminal(tmp_path):
    ours, theirs = pty.openpty()
    program = write_script(tmp_path / "program.py", PIPELINE, "predict(); benchmark.reset()")
    environment = clean_environment(INFER_BENCHMARK=1, INFER_BENCHMARK_ITERS=3)
    subprocess.run([sys.executable, program], stderr=theirs, env=environment, check=True)
    assert b"predict: run 3 of 3" in os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)


@pytest.mark.both_recorders
def test_strict(script):
    nested = "benchmark.timeit_with_options('outer')(lambda: predict())()"
    done = script(PIPELINE, "predict()", nested, code=1, INFER_BENCHMARK=1, INFER_BENCHMARK_STRICT=1)
    assert "RuntimeError: Nested calls detected: pre was called inside predict" in done.stderr


def test_iters_starts_again_after_an_explicit_warmup(script, tmp_path):
    calls = "benchmark.start_warmup(); predict(); benchmark.stop_warmup(); predict(); predict()"
    assert "later ones are left out" in script(PIPELINE, calls, INFER_BENCHMARK_ITERS=4, **ON).stderr
    assert set(recorded(tmp_path).values()) == {4}


def test_ctrl_c_still_ends_the_process_by_its_signal(script):
    assert "Summary Data" in script(PIPELINE, "predict(); raise KeyboardInterrupt", code=-2, **ON).stderr


@pytest.mark.parametrize("job", [{}, {"RANK": 0, "MASTER_PORT": 1}], ids=["alone", "a rank"])
def test_a_lock_on_the_output_folder_holds_nothing_up(script, tmp_path, job):
    lock = "import fcntl, os; os.mkdir('out'); fcntl.flock(os.open('out', os.O_RDONLY), fcntl.LOCK_EX)"
    never = "import pipeinstr.launch.live_folder as live_folder; live_folder._LOCK_WAIT_S = 1000"
    script(PIPELINE, lock, never, "predict()", timeout=20, **ON, **job)
    assert recorded(tmp_path)["predict"] == 1
    assert not (tmp_path / "out/.live").exists()


def test_without_the_gil_timing_is_off_with_one_warning(script):
    program = """
        import os, sys
        os.environ["INFER_BENCHMARK"] = "auto"
        sys._is_gil_enabled = lambda: False
        from pipeinstr import Benchmark, benchmark
        print(benchmark.timeit(abs) is Benchmark(True).timeit(abs) is abs)
        """
    done = script(program)
    [warning] = done.stderr.splitlines()
    assert (done.stdout, "needs the GIL" in warning) == ("True\n", True)
