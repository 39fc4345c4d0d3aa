"""What INFER_BENCHMARK=auto costs an unedited program: at its start, at its first call, in each call, and at its end.

Every figure is against the same program without `auto`. Launches take turns, and each figure is a median. Name parts to
run only those, as in `auto_cost.py start first-call`. Linux only.
"""

import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from launches import environment, in_turn

ROOT = Path(__file__).resolve().parent.parent
# The work makes no small objects. If it did, its speed would vary by a tenth with whatever was imported before it.
ZEROS = "ZEROS = [0] * 1000\n"
TIMED = f"""
import time
{ZEROS}
from pipeinstr import benchmark
@benchmark.timeit_with_options(stage="inference")
def model(): return (ZEROS * 30).count(1)
"""
STOPWATCH = (
    "wall, cpu = time.perf_counter(), time.process_time()\n",
    "print(time.perf_counter() - wall, time.process_time() - cpu)\n",
)
TORCH = """
import time, torch
torch.set_grad_enabled(False)
"""
CALLS = """
class Nothing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))
    def forward(self, x):
        return x
def by_hand(function, clock=time.perf_counter_ns, times=[]):
    def wrapper(*args, **kwargs):
        start = clock()
        result = function(*args, **kwargs)
        times.append(clock() - start)
        return result
    return wrapper
def each(function, x=torch.ones(2, 8)):
    start = time.perf_counter()
    for _ in range(2000):
        function(x)
    return (time.perf_counter() - start) / 2000
net, empty = Nothing().eval(), lambda x: x
rounds = [(each(net), each(by_hand(empty)) - each(empty)) for _ in range(31)]
print(*(sorted(times)[15] for times in zip(*rounds)))
"""
FIRST_CALL = """
net, x = torch.nn.Linear(8, 8).eval(), torch.ones(2, 8)
for _ in range(3):
    start = time.perf_counter()
    net(x)
    print(time.perf_counter() - start)
"""
ROUTES = """
import asyncio, time
from fastapi import FastAPI
app = FastAPI()
async def handler():
    return {}
for number in range(1200):
    app.get(f"/route{number}")(handler)
async def receive():
    return {"type": "http.request"}
async def send(message):
    pass
async def main():
    for number in list(range(1200)) * 3:
        scope = {"type": "http", "method": "GET", "path": f"/route{number}", "headers": [], "query_string": b""}
        await app(scope, receive, send)
asyncio.run(main())
print(time.time())
"""


class Launched(NamedTuple):
    printed: list[float]
    started: float  # Unix times
    ended: float


def launch(folder, python=sys.executable, **variables):
    """Runs main.py, which prints numbers."""
    variables = environment(**variables)
    started = time.time()
    done = subprocess.run([python, "main.py"], cwd=folder, env=variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return Launched([float(word) for word in done.stdout.split()], started, time.time())


def pairs(folder, source, count, **variables):
    """Launches without and with `auto`. One more pair comes first, to fill the caches."""
    Path(folder, "main.py").write_text(source)
    found = []
    for number in range(count + 1):
        modes = in_turn(["", "auto"], number)
        launches = {mode: launch(folder, **variables, INFER_BENCHMARK=mode) for mode in modes}
        found.append((launches[""], launches["auto"]))
    return found[1:]


def median_added(found, at):
    """To the number that was printed in that place."""
    return statistics.median(on.printed[at] - off.printed[at] for off, on in found)


def print_ratios(title, found):
    wall = statistics.median(on.printed[0] / off.printed[0] for off, on in found)
    cpu = statistics.median(on.printed[1] / off.printed[1] for off, on in found)
    print(f"{title}: {wall:.3f} times as long, and {cpu:.3f} times the CPU")


def start(folder):
    """In an environment like a user's: an editable install starts slowly, with or without `auto`."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", f"{folder}/venv"], check=True)
    [packages] = Path(folder).glob("venv/lib/*/site-packages")
    (packages / "pipeinstr").symlink_to(ROOT / "pipeinstr")
    (packages / "pipeinstr.pth").symlink_to(ROOT / "pipeinstr.pth")
    for installed in Path(sysconfig.get_path("purelib")).glob("*.dist-info"):  # it looks for adapters in these
        (packages / installed.name).symlink_to(installed)
    found = pairs(folder, "import time; print(time.time())", 21, python=f"{folder}/venv/bin/python")
    off = statistics.median(one.printed[0] - one.started for one, _ in found)
    on = statistics.median(one.printed[0] - one.started for _, one in found)
    print(f"Until the script's first line: {on / off:.2f} times as long ({off * 1000:.1f} and {on * 1000:.1f} ms)")


def first_call(folder):
    for title, variables in (("", {}), (", with an output folder", {"INFER_BENCHMARK_OUTPUT_DIR": "out"})):
        found = pairs(folder, TORCH + FIRST_CALL, 7, **variables)
        first = median_added(found, 0) * 1000
        second = median_added(found, 1) * 1000
        print(f"The first call of a torch model{title}: {first:.2f} ms more, and the second {second:.2f}")


def call(folder):
    for title, variables in (("", {}), (", with an output folder", {"INFER_BENCHMARK_OUTPUT_DIR": "out"})):
        found = pairs(folder, TORCH + CALLS, 3, **variables)
        added = median_added(found, 0)
        by_hand = statistics.median(off.printed[1] for off, _ in found)
        print(f"An outermost call of a torch model{title}: {added / by_hand:.1f} timers by hand ({added * 1e6:.2f} us)")


def much_source(folder):
    functions = "".join(f"def g{n}(a):\n    b = [a, a + 1]\n    return sum(b)\n" for n in range(300))
    for number in range(40):
        Path(folder, f"m{number}.py").write_text(ZEROS + functions + "def step():\n" + "    ZEROS.count(1)\n" * 20)
    imports = "modules = [__import__(f'm{number}') for number in range(40)]\n"
    loop = "for _ in range(80):\n    model()\n    for module in modules: module.step()\n"
    print_ratios("A loop through 40 modules of 900 lines", pairs(folder, TIMED + imports + loop.join(STOPWATCH), 31))
    functions = "".join(
        f"def f{n}(x):\n    y = x + {n}\n    z = [y, y]\n    return (ZEROS * 8).count(1)\n" for n in range(2000)
    )
    loop = "for k in range(5):\n    model()\n" + "".join(f"    f{n}(k)\n" for n in range(2000))
    print_ratios("A script of 10,000 lines", pairs(folder, TIMED + functions + loop.join(STOPWATCH), 31))


def target_folder(folder):
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", "--target", f"{folder}/lib", "keras==3.16.0"], check=True
    )
    source = "import time\n" + "import keras\n".join(STOPWATCH)
    found = pairs(folder, source, 9, PYTHONPATH="lib", KERAS_BACKEND="torch", KERAS_HOME=folder)
    print_ratios("import keras from a pip --target folder", found)


def report(folder):
    for title, variables in (("", {}), (", with its files", {"INFER_BENCHMARK_OUTPUT_DIR": "out"})):
        found = pairs(folder, ROUTES, 2, **variables)
        off = statistics.median(one.ended - one.printed[0] for one, _ in found)
        on = statistics.median(one.ended - one.printed[0] for _, one in found)
        print(f"The report at exit for 1,200 routes{title}: {on - off:.2f} s")


if __name__ == "__main__":
    parts = {
        part.__name__.replace("_", "-"): part for part in (start, first_call, call, much_source, target_folder, report)
    }
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](scratch)
