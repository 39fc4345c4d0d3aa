"""Random programs on a fake clock: the numbers must add up whatever the shape."""

import contextlib
import random
from collections import Counter

import pytest
from programs import random_program
from support import Rig

from pipeinstr import ENTRY_POINT_NAME


class StagedProgram:
    """A random pipeline that knows, from how it is built, which stage each millisecond of its work is in."""

    def __init__(self, bm, seed):
        self.bm = bm
        self.rng = random.Random(seed)
        self.worked_ms = Counter()

    def work(self, stage):
        ms = self.rng.randint(1, 9)
        self.worked_ms[stage] += ms
        self.bm.work(ms)

    def timed(self, name, body, label=None):
        """`body` as a function, a block or a generator, which may end by raising."""

        def run():
            body()
            if self.rng.random() < 0.1:
                raise KeyError

        def block():
            with self.bm.span(name, stage=label):
                run()

        def steps():
            yield run()

        function, generator = self.bm.named(name, label)(run), self.bm.named(name, label)(steps)
        form = self.rng.choice([function, block, lambda: list(generator())])

        def call():
            with contextlib.suppress(KeyError):
                form()

        return call

    def step(self, name, stage, label=None):
        """All that is inside a step has its stage."""
        count = self.rng.randint(0, 2) if len(name) < 8 else 0
        inside = [self.step(f"{name}.{number}", stage) for number in range(count)]
        return self.timed(name, self.body(stage, inside), label)

    def steps(self, name, by_position):
        """A step goes by its position, unless it has a label."""
        labels = self.rng.choices([None, None, "preprocessing", "postprocessing"], k=self.rng.randint(0, 2))
        return [self.step(f"{name}{number}", label or by_position, label) for number, label in enumerate(labels)]

    def pipeline(self, depth=0):
        """The body of a call that holds a model. Its own time is in no stage."""
        if depth < 2 and self.rng.random() < 0.4:
            middle = self.timed(f"inner{depth}", self.pipeline(depth + 1))
        else:
            middle = self.step("net", "inference", "inference")
        before, after = self.steps(f"a{depth}", "preprocessing"), self.steps(f"z{depth}", "postprocessing")
        return self.body("other", [*before, middle, *after])

    def body(self, stage, calls):
        def run():
            self.work(stage)
            for call in calls:
                call()
                self.work(stage)

        return run


@pytest.mark.parametrize("seed", range(100))
def test_each_stage_gets_the_time_that_was_worked_in_it(seed):
    bm = Rig()
    program = StagedProgram(bm, seed)
    predict, iterations = bm.named(ENTRY_POINT_NAME)(program.pipeline()), 3
    for _ in range(iterations):
        predict()
    worked, elapsed_ms = program.worked_ms, bm.clock() / 1e6
    assert {name: ms * iterations for name, ms in bm.summary().items()} == pytest.approx(
        {
            "Preprocessing": worked["preprocessing"],
            "Inference": worked["inference"],
            "Postprocessing": worked["postprocessing"],
            "Core": elapsed_ms - worked["other"],
            "Other": worked["other"],
            "End-to-End": elapsed_ms,
        }
    )


@pytest.mark.parametrize("seed", range(150))
def test_the_numbers_add_up(seed, capsys):
    bm = Rig()
    random_program(bm, seed, concurrent=seed % 2, resets=seed % 5 == 0)
    detail, rows, _ = bm.gather()
    times = {row[3]: row[4] for row in rows}
    if times:
        assert sum(row[4] for row in detail) == pytest.approx(times["Core"])
        assert times["Core"] + times["Other"] - times.get("Overlap", 0) == pytest.approx(times["End-to-End"])
    assert all(row[4] >= 0 for row in detail + rows)
    assert all(0 <= own <= total for own, total in bm.paths("self_ms", "total_ms").values())
    bm.collect()
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(150))
def test_every_call_and_millisecond_is_counted_once(seed):
    bm = Rig()
    calls, own_ms = random_program(bm, seed, concurrent=False, resets=False)
    seen_calls, seen_ms = dict.fromkeys(calls, 0), dict.fromkeys(calls, 0)
    for record in bm.report().operations():
        name = record["path"].rpartition(" > ")[2]
        seen_calls[name] += record["calls"]
        seen_ms[name] += record["self_ms"]
    assert seen_calls == calls
    assert seen_ms == {name: own_ms[name] for name in calls}
