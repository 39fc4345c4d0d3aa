"""Scores how well INFER_BENCHMARK=auto says why a program is slow. Name programs to run only those.

A program in programs/ takes `slow` or `mended`, and times its own steps. Its planted mistake is marked
`# cause: CODE, WORD...`: a finding with that code must hold those words and point at that line, or at one marked
`# also`. Where CODE is a stage, the verdict must name that line, and its row must be in that stage. A program without
the mark is innocent.
"""

import argparse
import ast
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from pyinstrument.session import Session

import pipeinstr

PROGRAMS = Path(__file__).resolve().with_name("programs")
SHARED_MODULES = {"materials", "stopwatch"}
STAGES = ("preprocessing", "postprocessing")
LEGEND = """\
accounted     time in the report's rows other than Other, against the program's stopwatch
largest       the largest row lies in the step that the stopwatch found largest, or in one within 10% of it
cause         the planted mistake was named, with its line and a fitting remedy
false alarms  findings on the mended variant, or on an innocent program
gain          the slow loop's time over the mended one's, from one profiled launch each
pyinstrument  its function with the most self time, in the slow loop
"""
ROW = "{:<24}{:>9}  {:<9}{:<30}{:<16}{:>6}  {}"


class Program:
    def __init__(self, path):
        self.path = path
        source = path.read_text()
        self.block_ends = {n.lineno: n.end_lineno for n in ast.walk(ast.parse(source)) if isinstance(n, ast.With)}
        self.code, self.words, self.cause_lines = None, [], set()
        for number, line in enumerate(source.splitlines(), 1):
            if mark := re.search(r"# (?:cause: (.+)|also)$", line):
                self.cause_lines.add(number)
                if mark[1]:
                    self.code, *self.words = mark[1].split(", ")

    def line_of(self, location):
        file, _, line = (location or "").rpartition(":")
        return int(line) if Path(file).name == self.path.name else None

    def launch(self, variant, *launcher, **variables):
        """Runs the program and returns what its stopwatch printed."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("INFER_BENCHMARK")}
        # One thread each, since an idle OpenMP pool spins and makes the times unsteady.
        quiet = {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "ORT_DISABLE_TELEMETRY": "1"}
        command = [sys.executable, *launcher, self.path, variant]
        done = subprocess.run(command, env=inherited | quiet | variables, capture_output=True, text=True, check=True)
        return json.loads(done.stdout.splitlines()[0])


@dataclass
class Trial:
    stopwatch: dict
    report: pipeinstr.Report
    iterations: int


def profile(program, variant, output):
    folder = output / f"{program.path.stem}.{variant}"
    stopwatch = program.launch(variant, INFER_BENCHMARK="auto", INFER_BENCHMARK_OUTPUT_DIR=str(folder))
    summary = list(csv.DictReader((folder / "summary.csv").read_text().splitlines()))
    return Trial(stopwatch, pipeinstr.load(folder), int(summary[0]["Iters"]) if summary else 0)


def accounted(trial):
    ms = sum(row["ms"] for row in trial.report.breakdown() if row["name"] != "Other")
    return ms * trial.iterations / 1000 / trial.stopwatch["total"]


def names_largest(program, trial):
    watch = trial.stopwatch
    seconds = {range(int(line), program.block_ends[int(line)] + 1): time for line, time in watch["steps"].items()}
    seconds[range(watch["line"], watch["line"] + 2)] = watch["rest"]
    largest = [lines for lines, time in seconds.items() if time >= 0.9 * max(seconds.values())]
    if any(program.cause_lines.intersection(lines) for lines in largest) or program.code == "reload":
        largest.append(program.cause_lines)  # the step may call the function that holds the marked line
    rows = trial.report.breakdown()
    return bool(rows) and any(program.line_of(rows[0]["location"]) in lines for lines in largest)


def judge_cause(program, report):
    if program.code in STAGES:
        rows = [row for row in report.breakdown()[:1] if row["stage"] == program.code]
        found = [(report.verdict, row["location"]) for row in rows if Path(row["location"]).name in report.verdict]
    else:
        found = [(each["text"], each["location"]) for each in report.findings if each["code"] == program.code]
    if not found:
        return "MISSED"
    text, location = found[0]
    if not all(word.lower() in text.lower() for word in program.words):
        return "WRONG TEXT"
    if program.code == "busy-machine":  # no line is at fault
        return "named"
    return "named" if program.line_of(location) in program.cause_lines else "WRONG LINE"


def pyinstrument_row(program, output):
    """The function with the most self time among the samples that were taken inside the stopwatch's loop."""
    saved = output / f"{program.path.stem}.pyisession"
    watch = program.launch("slow", "-m", "pyinstrument", "-r", "pyisession", "-o", str(saved))
    lines = range(watch["line"], program.block_ends[watch["line"]] + 1)
    seconds = {}
    for stack, time in Session.load(saved).frame_records:
        script = next((frame for frame in stack if frame.startswith(f"<module>\0{program.path}\0")), "")
        line = re.search(r"\x01l(\d+)", script)
        if line and int(line[1]) in lines:
            name = stack[-1].partition("\0")[0]
            seconds[name] = seconds.get(name, 0) + time
    name = max(seconds, key=seconds.get)
    return f"{name} {seconds[name] / sum(seconds.values()):.0%}"


def score(program, output, with_pyinstrument):
    """Prints the program's row. Returns whether its largest cost and its cause were named, and its false alarms."""
    slow = profile(program, "slow", output)
    mended = profile(program, "mended", output) if program.code else slow
    largest = names_largest(program, slow)
    cause = judge_cause(program, slow.report) if program.code else None
    alarms = [finding["code"] for finding in mended.report.findings]
    cells = (
        program.path.stem,
        f"{accounted(slow):.0%}",
        "named" if largest else "MISSED",
        f"{program.code}: {cause}" if cause else "-",
        ",".join(alarms) or "none",
        f"{slow.stopwatch['total'] / mended.stopwatch['total']:.1f}x" if cause else "-",
        pyinstrument_row(program, output) if with_pyinstrument else "-",
    )
    print(ROW.format(*cells), flush=True)
    return largest, cause == "named", len(alarms)


def main():
    known = sorted({path.stem for path in PROGRAMS.glob("*.py")} - SHARED_MODULES)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="program", help=", ".join(known))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="save the runs here")
    parser.add_argument("--no-pyinstrument", action="store_true", help="leave out its launches")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(known)):
        parser.error(f"no such program: {', '.join(unknown)}")
    programs = [Program(PROGRAMS / f"{name}.py") for name in arguments.names or known]

    print(LEGEND)
    print(ROW.format("program", "accounted", "largest", "cause", "false alarms", "gain", "pyinstrument"))
    scores = []
    with tempfile.TemporaryDirectory() as scratch:
        for program in programs:
            try:
                scores.append(score(program, arguments.keep or Path(scratch), not arguments.no_pyinstrument))
            except subprocess.CalledProcessError as error:
                print(f"{program.path.stem:<24}FAILED\n{error.stderr[-2000:]}", flush=True)
    largest, causes, alarms = (sum(each[column] for each in scores) for column in range(3))
    planted = sum(program.code is not None for program in programs)
    print(f"\nLargest cost named: {largest} of {len(programs)}. Cause named: {causes} of {planted}.", end=" ")
    print(f"False alarms: {alarms}.")
    return 1 if len(scores) < len(programs) else 0


if __name__ == "__main__":
    sys.exit(main())
