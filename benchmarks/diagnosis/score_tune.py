"""Scores the promises of `pipeinstr tune` against the gains of its changes. Name programs to run only those.

A program in tuning/ holds the printed change, and runs it when given `changed`. Its docstring names that change as
`tune` does, or says `none` if the program is tuned already. Where remedies are close, `tune` may choose others next
time: keep that run with --keep, write its change into the program, delete changed.*.npz there, and score it again.
"""

import argparse
import ast
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import pipeinstr

PROGRAMS = Path(__file__).resolve().with_name("tuning")
SHARED_MODULE = "workloads"
WITHIN = 0.25
TOLERANCE = 1e-4
LAUNCH_FAILED = 2
LEGEND = """\
promised  the gain for the loop that tune printed
real      the median, over ab's pairs of launches, of the loop's time before the change over its time after
results   the changed program's against the original's: close is within 1e-4 of the largest value
"""
ROW = "{:<21}{:>14}  {:<24}{:<11}{:<8}{}"


def run_pipeinstr(folder, *arguments):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("INFER_BENCHMARK")}
    quiet = {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
    variables = inherited | quiet | {"SCORE_FOLDER": str(folder)}
    command = [sys.executable, "-m", "pipeinstr", *map(str, arguments)]
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


def tuned_report(program, folder, budget):
    if not (folder / "tune" / "run.json").exists():
        run_pipeinstr(folder, "tune", "--budget", budget, "-o", folder / "tune", program).check_returncode()
    return pipeinstr.load(folder / "tune")


def launches_in_turn(program, folder, pairs):
    """What the launches of the original saved, and those of the changed program."""
    if not any(folder.glob("changed.*.npz")):
        for file in folder.glob("original.*.npz"):
            file.unlink()
        original = shlex.join([sys.executable, str(program)])
        done = run_pipeinstr(folder, "ab", "--max-pairs", pairs, original, f"{original} changed")
        (folder / "ab.txt").write_text(done.stdout)
        if done.returncode == LAUNCH_FAILED:
            done.check_returncode()
    return [[dict(np.load(file)) for file in sorted(folder.glob(f"{side}.*.npz"))] for side in ("original", "changed")]


def compared(before, after):
    if np.array_equal(before, after):
        return "identical"
    if before.shape != after.shape or before.dtype.kind != "f":
        return "DIFFERENT"
    return "close" if np.abs(before - after).max() <= TOLERANCE * np.abs(before).max() else "DIFFERENT"


def score(program, folder, arguments):
    """Prints the program's row, and returns whether it met every target."""
    folder.mkdir(parents=True, exist_ok=True)
    report = tuned_report(program, folder, arguments.budget)
    made = ast.get_docstring(ast.parse(program.read_text())).removeprefix("Change: ")
    best = next((trial for trial in report.trials if trial["code"] == "combined" and trial["gain"]), None)
    if best is None or made == "none":
        is_met = made == "none" and "already tuned" in report.verdict
        said = best["summary"] if best else "already tuned" if "already tuned" in report.verdict else "no gain shown"
        print(ROW.format(program.stem, "-", "-", "-", "met" if is_met else "MISSED", said), flush=True)
        return is_met

    words = report.verdict.partition("Best without changing results: ")[2].partition(" for ")[0]
    promised = float(words.removeprefix("at least ").removesuffix("x").replace(",", ""))
    originals, changed = launches_in_turn(program, folder, arguments.pairs)
    gains = [before["seconds"] / after["seconds"] for before, after in zip(originals, changed, strict=True)]
    real = statistics.median(gains)
    results = compared(originals[0]["results"], changed[0]["results"])
    is_kept = real >= promised if words.startswith("at least") else abs(promised / real - 1) <= WITHIN
    is_met = is_kept and real > 1 and results != "DIFFERENT"
    change = made if best["summary"] == made else f"{made}, BUT TUNE NOW SAYS {best['summary']}"
    real_text = f"{real:.1f}x ({min(gains):.1f}-{max(gains):.1f})"
    print(ROW.format(program.stem, words, real_text, results, "met" if is_met else "MISSED", change), flush=True)
    return is_met


def main():
    known = sorted({path.stem for path in PROGRAMS.glob("*.py")} - {SHARED_MODULE})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="program", help=", ".join(known))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save the runs here, and use those that it has")
    parser.add_argument("--budget", type=float, default=60, metavar="SECONDS", help="for tune (default: 60)")
    parser.add_argument("--pairs", type=int, default=3, metavar="N", help="for ab (default: 3)")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(known)):
        parser.error(f"no such program: {', '.join(unknown)}")
    names = arguments.names or known

    print(LEGEND)
    print(ROW.format("program", "promised", "real (least-most)", "results", "target", "change"))
    scores = []
    with tempfile.TemporaryDirectory() as scratch:
        for name in names:
            try:
                scores.append(score(PROGRAMS / f"{name}.py", Path(arguments.keep or scratch) / name, arguments))
            except subprocess.CalledProcessError as error:
                print(f"{name:<21}FAILED\n{error.stderr[-2000:]}", flush=True)
    print(f"\nMet the targets: {sum(scores)} of {len(names)}.")
    return 1 if len(scores) < len(names) else 0


if __name__ == "__main__":
    sys.exit(main())
