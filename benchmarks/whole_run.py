"""How right INFER_BENCHMARK=auto is about unedited programs, what it adds to them, and the memory that it holds.

The programs are in whole_run_programs/. Name parts to run only those: `whole_run.py accuracy cost memory`. Linux only.
"""

import csv
import json
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from launches import environment, in_turn

PROGRAMS = Path(__file__).resolve().with_name("whole_run_programs")
STAGES = ("preprocessing", "inference", "postprocessing")
MODES = {"off": {}, "auto": {"INFER_BENCHMARK": "auto"}, "pyinstrument": {"WITH_PYINSTRUMENT": "1"}}
LOOPS = {
    "python": ("Pure Python", 20),
    "python_and_call": ("The same, with one call of a tiny model in each pass", 20),
    "model": ("DistilBERT at batch 1", 2),
}
LAUNCHES, ROUNDS, WARMUP = 2, 20, 2
SHORT_RUN, LONG_RUN = 10_000, 200_000


def launch(program, mode):
    """The seconds of each stage and their "total": by the program's stopwatch, and by the profiler."""
    with tempfile.TemporaryDirectory() as folder:
        variables = environment(**MODES[mode], INFER_BENCHMARK_OUTPUT_DIR=folder)
        done = subprocess.run([sys.executable, PROGRAMS / program], env=variables, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        printed = json.loads(done.stdout)
        by_profiler = seconds_in(folder) if mode == "auto" else printed.get(mode)
        return printed["stopwatch"], by_profiler


def seconds_in(folder):
    _, *rows = csv.reader(Path(folder, "summary.csv").read_text().splitlines())
    seconds = {name.lower(): int(iters) * float(ms) / 1000 for iters, _, _, name, ms, _ in rows}
    return seconds | {"total": seconds["end-to-end"]}


def worst_stage(found, right):
    return max(abs(found[stage] / found["total"] - right[stage] / right["total"]) for stage in STAGES) * 100


def accuracy():
    print("Errors against the stopwatch in the same launch. A profiler that slows one step also misleads that")
    print("stopwatch, so the last column is against a launch with no profiler, and holds the noise between launches.")
    print(f"{'program':<20}{'profiler':<14}{'End-to-End':>11}{'worst stage':>16}{'against no profiler':>22}")
    for program in ("main_thread.py", "other_thread.py", "coroutine.py", "dataframe_apply.py"):
        undisturbed, _ = launch(program, "off")
        for mode in ("auto", "pyinstrument"):
            right, found = launch(program, mode)
            print(
                f"{program:<20}{mode:<14}{found['total'] / right['total'] - 1:>+11.2%}"
                f"{worst_stage(found, right):>9.1f} points{worst_stage(found, undisturbed):>15.1f} points"
            )
        print(f"{'':<20}with no profiler, the stages take {', '.join(f'{undisturbed[s]:.2f}' for s in STAGES)} s")


@contextmanager
def workers(modes, *options):
    """Processes that stay loaded, so that they can take turns and all meet the same machine."""
    command = [sys.executable, PROGRAMS / "on_demand.py", *options]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with ExitStack() as stack:
        started = {}
        for mode in modes:
            started[mode] = stack.enter_context(subprocess.Popen(command, env=environment(**MODES[mode]), **pipes))
        yield started
        for worker in started.values():  # their reports are not needed
            worker.kill()


def run_passes(worker, loop, passes):
    """Their seconds, and the resident bytes after them."""
    print(loop, passes, file=worker.stdin, flush=True)
    seconds, resident = worker.stdout.readline().split()
    return float(seconds), int(resident)


def cost():
    print("Time against no profiler: the mean over launches of the median over interleaved rounds.")
    launches = {loop: [] for loop in LOOPS}
    for _ in range(LAUNCHES):
        with workers(MODES, "--with-distilbert") as started:
            for loop, (_, passes) in LOOPS.items():
                orders = (in_turn(MODES, number) for number in range(WARMUP + ROUNDS))
                rounds = [{mode: run_passes(started[mode], loop, passes)[0] for mode in order} for order in orders]
                launches[loop].append(rounds[WARMUP:])
    for loop, (title, passes) in LOOPS.items():
        seconds = statistics.median(times["off"] for rounds in launches[loop] for times in rounds)
        print(f"{title}: {seconds / passes * 1000:.1f} ms a pass")
        for mode in ("auto", "pyinstrument"):
            ratios = [statistics.median(times[mode] / times["off"] for times in rounds) for rounds in launches[loop]]
            print(f"  {mode:<14}{statistics.mean(ratios):.3f} (launches: {', '.join(f'{r:.3f}' for r in ratios)})")


def memory():
    print("Resident memory under auto, beyond that of the same program without it.")
    with workers(("off", "auto")) as started:
        for passes, so_far in ((SHORT_RUN, SHORT_RUN), (LONG_RUN - SHORT_RUN, LONG_RUN)):
            (_, without), (_, with_auto) = (run_passes(worker, "calls", passes) for worker in started.values())
            print(f"  after {so_far:>7,} passes: {(with_auto - without) / 2**20:.1f} MiB")


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "cost": cost, "memory": memory}
    for name in sys.argv[1:] or parts:
        parts[name]()
        print(flush=True)
