"""On straight-line pipelines, pipeinstr and PaddleX's own module give the same rows."""

import random
import types

import pytest
from peers import PADDLEX, paddlex_benchmark
from support import Clock

import pipeinstr

pytestmark = pytest.mark.skipif(not PADDLEX.exists(), reason="`make test` installs PaddleX")


def make_step(clock, rng, inside):
    def step():
        clock.work(rng.uniform(0.1, 20))
        for call in inside:
            call()

    return step


def run_pipeline(recorder, clock, seed, depth):
    rng = random.Random(seed)

    def build(name, depth, children):
        inside = [build(f"{name}.{n}", depth - 1, rng.randint(0, 3)) for n in range(children if depth else 0)]
        return recorder.timeit_with_options(name=name)(make_step(clock, rng, inside))

    predict = build(pipeinstr.ENTRY_POINT_NAME, depth, rng.randint(1, 8))
    recorder.start_warmup()
    predict()
    recorder.stop_warmup()
    for _ in range(rng.randint(1, 6)):
        predict()


def run_both(seed, stage_view):
    clock, theirs = Clock(), paddlex_benchmark(stage_view)
    theirs.time = types.SimpleNamespace(perf_counter=lambda: clock() / 1e9)
    inference = [f"{pipeinstr.ENTRY_POINT_NAME}.{n}" for n in random.Random(seed).sample(range(8), 2)]
    for module in (theirs, pipeinstr):
        module.add_inference_operations(*inference)
    recorders = pipeinstr.Benchmark(True, clock=clock), theirs.benchmark
    for recorder in recorders:
        run_pipeline(recorder, clock, seed, depth=1 if stage_view else 3)
    return recorders


def approximately(rows):
    return [pytest.approx(row, abs=1e-6) for row in rows]


@pytest.mark.parametrize("seed", range(25))
def test_gather(seed):
    ours, theirs = run_both(seed, stage_view=True)
    for our_rows, their_rows in zip(ours.gather(seed + 1), theirs.gather(seed + 1), strict=True):
        assert our_rows == approximately(their_rows)
    assert ours.logs == {key: pytest.approx(times) for key, times in theirs.logs.items()}


@pytest.mark.parametrize("seed", range(25))
def test_gather_pipeline(seed):
    (detail, summary, operations), theirs = (recorder.gather_pipeline() for recorder in run_both(seed, False))
    assert detail == approximately(theirs[0])
    assert summary == approximately(theirs[1])
    assert sorted(operations) == sorted(theirs[2])
