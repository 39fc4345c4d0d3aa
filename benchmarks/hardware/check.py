"""`make test-gpu`: the `gpu` tests, and then unedited programs, each beside a torch.profiler trace of itself.

It needs no network and no pretrained model, and installs nothing. A check that lacks a package is skipped, and named.
With `--device cpu` it only shows that the command works: no target is judged.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from trace_stages import STAGES, has_device_work, stage_times

import pipeinstr

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
MOST_POINTS, MOST_COST = 5, 0.02
ALL_S, ONE_LAUNCH_S = 450, 120  # with the build and the last lines, the command ends within eight minutes
PASSED, MISSED, FAILED, SKIPPED = "passed", "missed its target", "failed", "skipped"
GPU_REMEDIES = ("tf32", "float16", "cuda-graphs")
CPU_PASSES, FEW_PASSES = 100, 8
PROBE = """
import torch
if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 11):
    raise SystemExit(f"this needs torch 2.11 or later, and found {torch.__version__}")
if not torch.cuda.is_available():
    raise SystemExit(f"torch {torch.__version__} finds no GPU. To try the command itself: make test-gpu DEVICE=cpu")
print(torch.cuda.get_device_name(), "with torch", torch.__version__)
"""


class Program(NamedTuple):
    name: str
    passes: int  # on a GPU
    needs: tuple[str, ...] = ()
    needs_on_gpu: tuple[str, ...] = ()
    is_service: bool = False


PROGRAMS = (
    Program("loop_with_cpu", 300),
    Program("pinned_loader", 400),
    Program("generate", 20, needs=("transformers",)),
    Program("two_streams", 400),
    Program("threaded_service", 400, is_service=True),
    Program("reduce_overhead", 300, needs_on_gpu=("triton",)),
)


class Outcome(NamedTuple):
    status: str
    detail: str = ""


class CheckFailed(Exception):
    pass


class Launcher:
    """Starts Python in a fresh process, and ends it with its children once the time is up."""

    def __init__(self):
        self._deadline = time.monotonic() + ALL_S

    def __call__(self, *arguments, cwd, **variables):
        limit_s = min(ONE_LAUNCH_S, self._deadline - time.monotonic())
        if limit_s <= 0:
            raise CheckFailed("there was no time left for it")
        ours = ("INFER_BENCHMARK", "PIPELINE_BENCHMARK")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        environment |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        if variables:  # the command works where pipeinstr is not installed, and the variable alone does not
            arguments = ("-m", "pipeinstr", "run", *arguments)
        command = [sys.executable, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(
            command, cwd=cwd, env=environment | variables, start_new_session=True, **pipes
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=limit_s)
            except (subprocess.TimeoutExpired, KeyboardInterrupt) as error:
                os.killpg(process.pid, signal.SIGKILL)
                if isinstance(error, KeyboardInterrupt):
                    raise
                raise CheckFailed(f"it had not ended after {limit_s:.0f} s") from None
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


class Checks:
    def __init__(self, device, folder, launch):
        self._device, self._folder, self._launch = device, folder, launch
        self._is_gpu = device == "cuda"

    def by_name(self):
        checks = {"gpu tests": self.gpu_tests}
        checks |= {program.name: partial(self.stages_and_cost, program) for program in PROGRAMS}
        return checks | {"traces": self.traces, "memory": self.memory, "tune": self.tune}

    def gpu_tests(self):
        if not self._is_gpu:
            return Outcome(SKIPPED, "they need a GPU")
        if skipped := _unless_installed("pytest", "hypothesis"):
            return skipped
        # Only their own files are collected, since others import packages that may be missing.
        files = [path for path in ROOT.glob("tests/**/test_*.py") if "pytest.mark.gpu" in path.read_text("utf-8")]
        done = self._run("-m", "pytest", "--quiet", "--tb=short", "-m", "gpu", *files, cwd=ROOT)
        return Outcome(PASSED, done.stdout.strip().splitlines()[-1])

    def stages_and_cost(self, program):
        if skipped := _unless_installed(*program.needs, *(program.needs_on_gpu if self._is_gpu else ())):
            return skipped
        passes = program.passes if self._is_gpu else CPU_PASSES
        trace = self._folder / f"{program.name}.trace.json"
        plain = (HERE / "reference.py", self._device, passes, program.name)
        plain_s = [_seconds(self._run(*plain, trace, max(passes // 5, 4)))]
        report, seconds = self._timed(program.name, program.name, passes)
        timed_s = [seconds]
        if self._is_gpu:  # again in the other order, so that a drift of the machine favours neither
            timed_s.append(self._timed(program.name, f"{program.name}-again", passes)[1])
            plain_s.append(_seconds(self._run(*plain)))

        document = json.loads(trace.read_text("utf-8"))
        _require(has_device_work(document) or not self._is_gpu, "torch.profiler's trace holds no kernels of the stages")
        ours, traced = _our_shares(report, program), _shares(stage_times(document))
        _require(ours["inference"] and traced["inference"], f"no inference was found: ours {ours}, traced {traced}")
        print(f"  {'':16}{'ours':>8}{'trace':>8}")
        for stage in STAGES:
            print(f"  {stage:16}{ours[stage]:8.1%}{traced[stage]:8.1%}")
        print(f"  findings: {', '.join(finding['code'] for finding in report.findings) or 'none'}")
        _require("recompiles" not in [finding["code"] for finding in report.findings], "it reports recompiles")

        points = 100 * max(abs(ours[stage] - traced[stage]) for stage in STAGES)
        cost = min(timed_s) / min(plain_s) - 1
        detail = f"stages within {points:.1f} points, cost {cost:+.1%}"
        if not self._is_gpu:
            return Outcome(PASSED, f"{detail} (not judged, and from a loop too short to tell)")
        detail += f" (two launches without timing differ by {max(plain_s) / min(plain_s) - 1:.1%})"
        return Outcome(MISSED if points > MOST_POINTS or cost >= MOST_COST else PASSED, detail)

    def traces(self):
        self._timed("loop_with_cpu", "traces", FEW_PASSES, INFER_BENCHMARK_TRACE="1")
        summaries = [pipeinstr.summarize_trace(path) for path in self._folder.glob("traces/traces/*.json")]
        _require(summaries, "no trace was written")
        for summary in summaries:
            _require("Sequential" in summary["annotations"], "a trace lacks the model's annotation")
            _require(summary["annotations"]["Sequential"] or not self._is_gpu, "a trace lacks the model's kernels")
        return Outcome(
            PASSED, f"{len(summaries)} traces, with {summaries[0]['device_events']} device events in the first"
        )

    def memory(self):
        report, _ = self._timed("loop_with_cpu", "memory", FEW_PASSES, INFER_BENCHMARK_MEMORY="1")
        peaks = [row["peak_bytes"] for row in report.operations() if row["peak_bytes"] is not None]
        _require(peaks, "no peak was measured")
        if self._is_gpu:
            _require(max(peaks) >= 1024 * 2048 * 4, f"the peak of {max(peaks)} bytes is less than one layer's output")
            snapshots = list(self._folder.glob("memory/traces/*.pickle"))
            _require(snapshots, "no snapshot was written")
            pipeinstr.visualize_memory_profile(snapshots[0])
        return Outcome(PASSED, f"the model's peak is {max(peaks) / 1e6:.1f} MB")

    def tune(self):
        passes, budget_s = (100, "40") if self._is_gpu else (FEW_PASSES, "0.6")
        variables = {"INFER_BENCHMARK_TUNE": "1", "INFER_BENCHMARK_TUNE_BUDGET": budget_s}
        trials = self._timed("loop_with_cpu", "tune", passes, **variables)[0].trials
        _require(trials, "there are no trials")
        for trial in trials:
            result = trial["reason"] or f"{trial['gain']:.2f}x, outputs {trial['outputs']}"
            print(f"  {trial['code']:16}{trial['status']}: {result}")
        by_code = {trial["code"]: trial for trial in trials}
        for code in GPU_REMEDIES if self._is_gpu else ():
            _require(code in by_code, f"{code} has no trial")
            # Only the card may be a reason to skip one.
            is_for_other_cards = by_code[code]["status"] == SKIPPED and "GPU has no" in by_code[code]["reason"]
            _require(by_code[code]["gain"] or is_for_other_cards, f"{code} was not measured")
        if self._is_gpu:
            _require(by_code["cuda-graphs"]["outputs"] in ("identical", "close"), "a graph changed the outputs")
        return Outcome(PASSED, f"{len(trials)} trials")

    def _timed(self, program, name, passes, **variables):
        """Under the default device timing. Gives the report, and the seconds that the program took for its loop."""
        output = self._folder / name
        variables |= {"INFER_BENCHMARK": "auto", "INFER_BENCHMARK_OUTPUT_DIR": str(output)}
        done = self._run(HERE / "programs" / f"{program}.py", self._device, passes, **variables)
        (self._folder / f"{name}.report.txt").write_text(done.stderr, "utf-8")
        warnings = [line for line in done.stderr.splitlines() if "pipeinstr: warning" in line]
        _require(not warnings, "\n".join(warnings))
        return pipeinstr.load(output), _seconds(done)

    def _run(self, *arguments, cwd=None, **variables):
        done = self._launch(*arguments, cwd=cwd or self._folder, **variables)
        _require(done.returncode == 0, f"it ended with code {done.returncode}:\n{(done.stdout + done.stderr)[-4000:]}")
        return done


def _our_shares(report, program):
    """A service's queue time and its socket are in none of the trace's stages, so they are left out here too."""
    times = Counter()
    for row in report.breakdown():
        is_waiting = any(part in row["name"] for part in ("self.rfile", "self.wfile", "wait for the device"))
        if not program.is_service or (row["stage"] in STAGES and not is_waiting):
            times[row["stage"]] += row["share"]
    return _shares(times)


def _shares(times):
    return {stage: times[stage] / (sum(times.values()) or 1) for stage in STAGES}


def _seconds(done):
    return json.loads(done.stdout.strip().splitlines()[-1])["seconds"]


def _unless_installed(*packages):
    missing = [package for package in packages if find_spec(package) is None]
    return Outcome(SKIPPED, f"it needs {' and '.join(missing)}") if missing else None


def _require(condition, problem):
    if not condition:
        raise CheckFailed(problem)


def run_checks(device, folder, launch, only=()):
    """The outcome of each, by its name. One that fails does not stop the others."""
    outcomes = {}
    for name, check in Checks(device, folder, launch).by_name().items():
        if only and name not in only:
            continue
        print(name, flush=True)
        try:
            outcomes[name] = check()
        except (CheckFailed, OSError, ValueError, LookupError) as error:
            outcomes[name] = Outcome(FAILED, str(error) if isinstance(error, CheckFailed) else repr(error))
        print(f"  {outcomes[name].status}: {outcomes[name].detail}", flush=True)
    return outcomes


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--only", action="append", choices=list(Checks("cpu", None, None).by_name()), default=[])
    parser.add_argument("--output", type=Path, default=ROOT / "build/test-gpu", help="for the reports and traces")
    options = parser.parse_args(arguments)
    launch = Launcher()
    if options.device == "cuda":
        probe = launch("-c", PROBE, cwd=ROOT)
        if probe.returncode:
            print(probe.stderr.strip().rpartition("\n")[2], file=sys.stderr)
            return 2
        print(
            f"On {probe.stdout.strip()}. The targets: stages within {MOST_POINTS} points, cost under {MOST_COST:.0%}."
        )
    else:
        print("On the CPU. This says nothing of a GPU, and no target is judged.")
    if find_spec("pipeinstr.record._core") is None:
        print("The C recorder is not built, so the cost is that of the slower one in Python.")
    options.output.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=options.output)).resolve()
    outcomes = run_checks(options.device, folder, launch, options.only)
    print(f"\nThe reports and traces are in {folder}")
    for status in (PASSED, SKIPPED, MISSED, FAILED):
        if names := [name for name, outcome in outcomes.items() if outcome.status == status]:
            print(f"{status}: {', '.join(names)}")
    return int(any(outcome.status in (MISSED, FAILED) for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
