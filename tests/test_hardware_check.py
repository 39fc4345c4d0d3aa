"""`make test-gpu` on a CPU, so that the command is known to work before it meets a GPU."""

import json
import subprocess
from types import SimpleNamespace

import check
import pytest
from support import run_python
from trace_stages import stage_times


def event(category, name, start, end, thread=1, **args):
    return {"ph": "X", "cat": category, "name": name, "ts": start, "dur": end - start, "tid": thread, "args": args}


def kernel(correlation, launched, start, end, thread=1):
    launch = event("cuda_runtime", "cudaLaunchKernel", launched, launched + 1, thread, correlation=correlation)
    return [launch, event("kernel", "gemm", start, end, 7, correlation=correlation)]


def marks(*edges, thread=1):
    spans = zip(check.STAGES, edges, edges[1:], strict=False)
    return [event("user_annotation", stage, start, end, thread) for stage, start, end in spans]


@pytest.mark.parametrize(
    ("events", "times"),
    [
        pytest.param([*marks(0, 10, 12, 50), *kernel(1, 11, 12, 45)], (10, 35, 5), id="a-wait-is-the-launcher's"),
        pytest.param([*marks(0, 10, 12, 13), *kernel(1, 11, 12, 45)], (10, 35, 0), id="work-after-the-host-ends"),
        pytest.param([*marks(0, 10, 12), *kernel(1, 9, 12, 22), *kernel(2, 11, 12, 32)], (15, 17, 0), id="two-streams"),
        pytest.param(
            [*marks(0, 0, 2, 20), *kernel(1, 0, 0, 20), *marks(0, 0, 2, 40, thread=2), *kernel(2, 1, 20, 40, thread=2)],
            (0, 41, 0),
            id="queued-behind-another-thread",
        ),
    ],
)
def test_the_stages_of_a_trace(events, times):
    found = stage_times({"traceEvents": [one for one in events if one["dur"]]})
    assert tuple(found[stage] for stage in check.STAGES) == times


@pytest.mark.parametrize(
    ("inference", "seconds", "status"),
    [(0.73, 1.01, check.PASSED), (0.6, 1.01, check.MISSED), (0.7, 1.03, check.MISSED)],
)
def test_the_targets_are_judged_on_a_gpu(tmp_path, monkeypatch, inference, seconds, status):
    trace = {"traceEvents": [*marks(0, 10, 12, 50), *kernel(1, 11, 12, 45)]}  # 20%, 70% and 10%
    (tmp_path / "loop_with_cpu.trace.json").write_text(json.dumps(trace))
    shares = zip(check.STAGES, (0.9 - inference, inference, 0.1), strict=True)
    rows = [{"name": stage, "stage": stage, "share": share} for stage, share in shares]
    monkeypatch.setattr(check.pipeinstr, "load", lambda _: SimpleNamespace(breakdown=lambda: rows, findings=[]))

    def launch(*_, cwd, **variables):
        return subprocess.CompletedProcess([], 0, json.dumps({"seconds": seconds if variables else 1}), "")

    assert check.run_checks("cuda", tmp_path, launch, ["loop_with_cpu"])["loop_with_cpu"].status == status


@pytest.mark.slow
@pytest.mark.subprocess
def test_every_program_runs_on_a_cpu(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")

    monkeypatch.setattr(check, "CPU_PASSES", check.FEW_PASSES)

    def launch(*arguments, **options):
        return run_python(*arguments, code=None, warm="transformers", **options)

    outcomes = check.run_checks("cpu", tmp_path, launch)
    assert outcomes.pop("gpu tests").status == check.SKIPPED
    assert {name: outcome for name, outcome in outcomes.items() if outcome.status != check.PASSED} == {}


@pytest.mark.subprocess
def test_a_launch_is_timed_by_the_command_and_ended_in_time(tmp_path, monkeypatch):
    (tmp_path / "program.py").write_text("import sys; print('pipeinstr' in sys.modules)")
    assert check.Launcher()("program.py", cwd=tmp_path, INFER_BENCHMARK="auto").stdout == "True\n"
    monkeypatch.setattr(check, "ONE_LAUNCH_S", 0.1)
    with pytest.raises(check.CheckFailed):
        check.Launcher()("-c", "import time; time.sleep(600)", cwd=tmp_path)


@pytest.mark.parametrize(("device", "code"), [("cuda", 2), ("cpu", 1)])
def test_no_gpu_or_a_failed_program_fails_the_command(tmp_path, monkeypatch, device, code):
    monkeypatch.setattr(check.Launcher, "__call__", lambda *_, **__: subprocess.CompletedProcess([], 1, "", "no"))
    assert check.main(["--device", device, "--output", str(tmp_path)]) == code
