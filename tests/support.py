"""Helpers shared by the tests."""

import contextlib
import csv
import inspect
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from pathlib import Path

import warm_process
from shell import clean_environment

from pipeinstr import Benchmark
from pipeinstr.config import Config
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import descend
from pipeinstr.sampling.frames import frame_at
from pipeinstr.sampling.start import Sampling
from pipeinstr.sampling.tally import StackSample, Tally

ROOT = Path(__file__).resolve().parent.parent


class Clock:
    def __init__(self):
        self.now = 0

    def __call__(self):
        return self.now

    def work(self, ms):
        self.now += round(ms * 1_000_000)


class Rig(Benchmark):
    """A Benchmark on a fake clock, with shorthands for building pipelines and reading results."""

    def __init__(self, clock=None, **settings):
        self.clock = clock or Clock()
        self.work = getattr(self.clock, "work", None)
        self._config = Config(**settings)
        super().__init__(True, clock=self.clock)

    def named(self, name, stage=None, **options):
        return self.timeit_with_options(name, stage=stage, **options)

    def op(self, name, ms=0, *inside, stage=None, **options):
        """A timed function that works for `ms` and then calls each of `inside`."""

        def run(*args, **kwargs):
            self.work(ms)
            for step in inside:
                step()

        return self.named(name, stage, **options)(run)

    def detail(self):
        return [(row[3], row[4]) for row in self.gather()[0]]

    def summary(self):
        return {row[3]: row[4] for row in self.gather()[1]}

    def sizes(self, batch_size=None):
        return self.gather(batch_size)[1][0][:3]

    def paths(self, *keys):
        return paths_of(self.report(), *keys)

    def notes(self):
        return "\n".join(self.report().notes)


def paths_of(report, *keys, loading=False):
    """For each call path: its record, the one value asked for, or a tuple of those asked for.

    Rows that load a model are left out, unless `loading` asks for them.
    """
    nodes = descend([tree for shard in report._run.shards for tree in shard.trees.values()])
    hidden = set() if loading else {node.name for node in nodes if node.role is Role.LOADING}
    records = {r["path"]: r for r in report.operations() if r["path"].rpartition(" > ")[2] not in hidden}
    if not keys:
        return records
    return {path: tuple(r[key] for key in keys) if len(keys) > 1 else r[keys[0]] for path, r in records.items()}


def summary(pre, inference, post, other, **more):
    core = pre + inference + post
    rows = {"Preprocessing": pre, "Inference": inference, "Postprocessing": post, "Core": core, "Other": other}
    return rows | {"End-to-End": core + other - more.get("Overlap", 0)} | more


def run_python(*arguments, cwd=None, code=0, stdin=None, timeout=300, warm=None, **variables):
    """Runs Python to its end. `code` is the exit code to insist on, or None for any.

    The process is fresh, unless `warm` names a library in `warm_process.IMPORTS` to have imported already.
    """
    arguments, environment = list(map(str, arguments)), clean_environment(**variables)
    if warm and warm_process.can_run(arguments, variables):
        done = warm_process.run(warm, arguments, cwd, environment, stdin, timeout)
    else:
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=cwd,
            env=environment,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
        )
    assert code is None or done.returncode == code, done.stderr
    return done


def write_script(path, *parts):
    path.write_text("\n".join(map(textwrap.dedent, parts)), encoding="utf-8")
    return path


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


# Makes the global benchmark run on a fake clock, and defines a pipeline of 2 + 5 + 3 ms with 1 ms of Other.
FAKE_TIME = """
import threading
import time
import traceback
now = 0
time.perf_counter_ns = lambda: now
def work(ms):
    global now
    now += ms * 1_000_000
from pipeinstr import benchmark
"""
PIPELINE = (
    FAKE_TIME
    + """
@benchmark.timeit
def pre(): work(2)
@benchmark.timeit_with_options(stage="inference")
def net(): work(5)
@benchmark.timeit
def post(): work(3)
@benchmark.timeit
def predict(*args):
    work(1); pre(); net(); post()
"""
)


def table_rows(report, title):
    """The cells of the first printed table with this title, numbers as floats."""
    block = next(block for block in str(report).strip().split("\n\n") if block.startswith(title))
    rows = [line.split("|")[1:-1] for line in block.splitlines() if line.startswith("|")]
    return [[_as_number(cell.strip()) for cell in row] for row in rows[1:]]


def _as_number(text):
    try:
        return float(text.replace(",", ""))
    except ValueError:
        return text


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(*arguments, **options):
    where = ["--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
    return run_python("-m", "torch.distributed.run", *where, *arguments, GLOO_SOCKET_IFNAME="lo", **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return result


@contextlib.contextmanager
def started(*arguments, cwd=None, **variables):
    """Python running in a process group of its own, which is killed at the end."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=clean_environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


class SampledRig(Rig):
    """A Rig that accounts for the whole run. `work` and `wait` leave a sample of their caller for each millisecond."""

    def __init__(self, **settings):
        super().__init__(sampling=True, **settings)
        self.work, self.locator, self.sampler = self._work, self._recorder.locator, Tally()
        self.sampler.method = "native"
        sampling = Sampling(False)
        sampling.sampler = self.sampler
        self.locator.use(sampling)
        self.sees_all_threads = False  # if so, the threads that do not work leave samples of their waits
        self.reset()

    def _work(self, ms):
        self._sample(ms, False)

    def wait(self, ms):
        self._sample(ms, True)

    def look_at_tasks(self):
        self.sampler.look_at_tasks(self.clock(), 5_000_000)

    def _sample(self, ms, waiting):
        seen = {threading.get_native_id(): (*_stack_from(sys._getframe(2)), waiting)}
        for thread in threading.enumerate() if self.sees_all_threads else ():
            if thread.native_id not in seen:
                stack = _stack_at_wait(thread) if thread is threading.main_thread() else ((), 0)
                seen[thread.native_id] = (*stack, True)
        for _ in range(ms):
            middle = self.clock() + 500_000
            self.sampler.settle_threads()
            for thread, (frames, coroutine, is_waiting) in seen.items():
                self.sampler.add_sample(StackSample(middle, 1_000_000, thread, frames, is_waiting, coroutine))
            if len(seen) > 1 and not any(coroutine for _, coroutine, _ in seen.values()):
                self.sampler.look_at_tasks(middle, 1_000_000)
            self.clock.work(1)

    def rows(self, entry=None):
        return {row["name"]: (row["stage"], round(row["ms"], 3)) for row in self.report().breakdown(entry) if row["ms"]}


def _stack_from(innermost):
    """With the id of its outermost coroutine's frame, or 0."""
    live = [frame for frame, _ in traceback.walk_stack(innermost)][::-1]
    frames = tuple(frame_at(frame.f_code, frame.f_lasti, frame.f_trace is not None) for frame in live)
    return frames, next((id(frame) for frame in live if frame.f_code.co_flags & inspect.CO_COROUTINE), 0)


def _stack_at_wait(thread):
    """Once it is blocked in something other than starting a thread."""
    deadline = time.monotonic() + 60
    while True:
        stack = _stack_from(sys._current_frames()[thread.ident])
        names = [frame.function.rpartition(".")[2] for frame in stack[0][-4:]]
        if names[-1] in ("wait", "select", "join", "_wait_for_tstate_lock") and "start" not in names:
            return stack
        assert time.monotonic() < deadline, names
        time.sleep(0.0001)
