"""One pipeline of known times, written in many ways. Each must give the same passes, stages and largest step."""

import asyncio
import itertools
import random
import textwrap
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import SampledRig

PASSES = 6
LIBRARY = """
def call(function, x):
    return function(x)

def chain(*steps):
    def invoke(x):
        for step in steps:
            x = call(step, x)
        return x
    return invoke

def each(function, inputs):
    for x in inputs:
        call(function, x)

def progress(inputs):
    for x in inputs:
        yield x

class Pool(ThreadPoolExecutor):  # as the adapter makes every pool, without changing this process's
    def submit(self, function, *args):
        return super().submit(bm.locator.hand_over(function), *args)
"""
# Each defines `run_NAME`, which runs the step NAME.
STEP_WAYS = {
    "function": "run_NAME = NAME",
    "decorator": "run_NAME = logged(NAME)",
    "two decorators": "run_NAME = logged(logged(NAME))",
    "lambda": "run_NAME = lambda x: NAME(x)",
    "partial": "run_NAME = functools.partial(NAME)",
    "callback": "run_NAME = functools.partial(library.call, NAME)",
    "pool": "run_NAME = lambda x: pool.submit(NAME, x).result()",
}
# Each is one pass on `x`, as statements.
PASS_WAYS = {
    "lines": "x = run_prepare(x)\nx = run_model(x)\nrun_finish(x)",
    "one line": "run_finish(run_model(run_prepare(x)))",
    "unpacked": "run_finish(*[run_model(*[run_prepare(x)])])",
    "with and try": "with contextlib.nullcontext():\n    x = run_prepare(x)\n"
    "try:\n    x = run_model(x)\nfinally:\n    run_finish(x)",
    "helpers": "run_finish(first_half(x))",
    "class": "Predictor()(x)",
    "decorated helper": "logged(handle_all)(x)",
    "list of steps": "for step in (run_prepare, run_model, run_finish):\n    x = step(x)",
    "list of steps in a helper": "run_steps(x)",
    "chain": "library.chain(run_prepare, run_model, run_finish)(x)",
}
# In each, PASS stands for those statements.
LOOP_WAYS = {
    "for": "for x in inputs:\n    PASS",
    "while": "left = list(inputs)\nwhile left:\n    x = left.pop()\n    PASS",
    "nested": "for half in (inputs[:3], inputs[3:]):\n    for x in half:\n        PASS",
    "progress bar": "for x in library.progress(inputs):\n    PASS",
    "comprehension": "def handle(x):\n    PASS\n[handle(x) for x in inputs]",
    "map": "def handle(x):\n    PASS\nlist(map(handle, inputs))",
    "library": "def handle(x):\n    PASS\nlibrary.each(handle, inputs)",
    "generator": "def results():\n    for x in inputs:\n        PASS\n        yield\nfor _ in results():\n    pass",
    "thread": "def consume():\n    for x in inputs:\n        PASS\n"
    "thread = threading.Thread(target=consume)\nthread.start()\nthread.join()",
    "jobs": "def handle(x):\n    PASS\nlist(other_pool.map(handle, inputs))",
    "task": "async def main():\n    follow()\n    for x in inputs:\n        PASS\nasyncio.run(main())",
}
WHOLE_WAYS = {
    "generator expressions": """
        prepared = (run_prepare(x) for x in inputs)
        outputs = (run_model(x) for x in prepared)
        for output in outputs:
            run_finish(output)
    """,
    "generators": """
        def prepared():
            for x in inputs:
                yield run_prepare(x)
        def outputs(xs):
            for x in xs:
                yield run_model(x)
        def finished(xs):
            for x in xs:
                yield run_finish(x)
        list(finished(outputs(prepared())))
    """,
    "maps": "for output in map(run_model, map(run_prepare, inputs)):\n    run_finish(output)",
    "to_thread": """
        async def main():
            follow()
            for x in inputs:
                x = await asyncio.to_thread(prepare, x)
                x = await asyncio.get_running_loop().run_in_executor(None, model, x)
                await asyncio.to_thread(finish, x)
        asyncio.run(main())
    """,
}
START = """
import asyncio, contextlib, functools, threading

def prepare(x):
    bm.work(times["prepare"])
def finish(x):
    bm.work(times["finish"])
def logged(function):
    def inner(*args):
        return function(*args)
    return inner
def first_half(x):
    x = run_prepare(x)
    return run_model(x)
def handle_all(x):
    run_finish(first_half(x))
def run_steps(x):
    for step in (run_prepare, run_model, run_finish):
        x = step(x)
class Predictor:
    def __call__(self, x):
        return run_finish(self.first_half(x))
    def first_half(self, x):
        return run_model(run_prepare(x))
"""


def source_of(loop_way, pass_way, step_ways):
    steps = [
        STEP_WAYS[way].replace("NAME", name)
        for name, way in zip(("prepare", "model", "finish"), step_ways, strict=True)
    ]
    if loop_way in WHOLE_WAYS:
        return "\n".join([START, *steps, textwrap.dedent(WHOLE_WAYS[loop_way])])
    lines = []
    for line in LOOP_WAYS[loop_way].splitlines():
        lines.append(textwrap.indent(PASS_WAYS[pass_way], line.removesuffix("PASS")) if line.endswith("PASS") else line)
    return "\n".join([START, *steps, *lines])


def cases():
    """Every loop with every way to write a pass, and seeded choices of the rest."""
    chance = random.Random(21)
    shapes = [*itertools.product(LOOP_WAYS, PASS_WAYS), *[(way, "") for way in WHOLE_WAYS for _ in range(4)]]
    for number, (loop_way, pass_way) in enumerate(shapes):
        # The rig can show only the main thread at a wait.
        ways = [way for way in STEP_WAYS if way != "pool" or loop_way not in ("thread", "jobs")]
        step_ways = [chance.choice(ways) for _ in range(3)]
        times = dict(zip(("prepare", "model", "finish"), chance.sample(range(2, 14), 3), strict=True))
        yield pytest.param(
            source_of(loop_way, pass_way, step_ways), times, id=f"{number} {loop_way}, {pass_way}, {step_ways}"
        )


def run(source, times, folder):
    path = folder / "program.py"
    path.write_text(source)
    bm = SampledRig(auto=True)
    library = {"ThreadPoolExecutor": ThreadPoolExecutor, "bm": bm}
    exec(compile(LIBRARY, "/site-packages/library.py", "exec"), library)
    bm.sees_all_threads = True

    def follow():
        bm.locator.follow_task(asyncio.current_task())
        asyncio.get_running_loop().set_default_executor(library["Pool"](1))

    with library["Pool"](1) as pool, library["Pool"](1) as other_pool:
        names = {"bm": bm, "times": times, "inputs": list(range(PASSES)), "library": SimpleNamespace(**library)}
        names |= {"model": bm.op("model", times["model"], stage="inference"), "pool": pool, "other_pool": other_pool}
        exec(compile(source, str(path), "exec"), names | {"follow": follow})
    return bm


@pytest.mark.parametrize(("source", "times"), list(cases()))
def test_how_it_is_written_does_not_change_the_report(source, times, tmp_path):
    bm = run(source, times, tmp_path)
    report, stages = bm.report(), bm.summary()
    assert bm.sizes()[0] == PASSES
    assert [stages[name] for name in ("Preprocessing", "Inference", "Postprocessing")] == pytest.approx(
        [*times.values()]
    )
    assert report.breakdown()[0]["name"].removeprefix("run_") == max(times, key=times.get)
    total = PASSES * sum(times.values())
    assert PASSES * sum(row["ms"] for row in report.breakdown()) == pytest.approx(total)
    assert (report.wall()["work"], report.wall()["total"]) == pytest.approx((total, total))
