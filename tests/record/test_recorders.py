"""The compiled recorder against the Python one."""

import asyncio
import contextvars
import gc
import json
import os
import sys
import time

import pytest
from support import ROOT, Rig, run_python

from pipeinstr.model.roles import Form
from pipeinstr.record.core import RECORDER

REPLAY = """
import json
from programs import random_program
from support import Rig
from pipeinstr.model import codec
from pipeinstr.record.core import RECORDER
runs = []
for seed in range(200):
    bm = Rig()
    for repeat in range(30 if seed % 20 == 0 else 2):  # known paths take the quick ways
        random_program(bm, seed, concurrent=seed % 2, resets=seed % 3 == 0)
    trees = codec.encode(bm.report()._run.shards[0].trees)
    for row in (row for rows in trees.values() for row in rows):
        row["wall_ns"] = row.pop("ended_ns", 0) - row.pop("started_ns", 0)
        # Each twin has random keys of its own, so they agree on the slowest iterations and on all while few.
        sample = row.pop("sample", {})
        kept = sample.get("uniform", [])
        row["kept"] = sorted((it[3], it[4], sorted(zip(it[5][::2], it[5][1::2]))) for it in kept)
        slowest = sample.get("slowest", [])
        row["slowest"] = [(it[3], sorted(zip(it[6][::4], it[6][1::4], it[6][2::4]))) for it in slowest]
        for name in ("durations", "first_item", "item_gap", "iterations"):
            numbers = row.get(name, [])
            row[name] = numbers[:3] + sorted(zip(numbers[3::2], numbers[4::2]))
    runs.append([trees, {key: sorted(times) for key, times in bm.logs.items()}, bm.report().notes])
print(json.dumps([RECORDER, runs]))
"""


@pytest.mark.both_recorders
def test_the_recorder_that_was_asked_for_is_in_use():
    """So that CI fails if the compiled one did not build or load."""
    expected = "python" if os.environ.get("PIPEINSTR_PURE_PYTHON") else "compiled"
    assert expected == RECORDER
    assert f"({expected} recorder)" in run_python("-m", "pipeinstr", "--version").stdout


@pytest.mark.slow
@pytest.mark.subprocess
def test_both_recorders_give_equal_runs():
    (first, compiled), (second, python) = (
        json.loads(run_python("-c", REPLAY, cwd=ROOT / "tests", PIPEINSTR_PURE_PYTHON=flag).stdout) for flag in (0, 1)
    )
    assert (first, second) == ("compiled", "python")
    for seed, (ours, theirs) in enumerate(zip(compiled, python, strict=True)):
        assert ours == theirs, seed


def test_a_long_stream_with_steps_inside_is_exact(bm):
    step = bm.op("step", 2)

    @bm.named("stream")
    def stream():
        for number in range(5000):
            bm.work(1)
            bm.count("items")
            yield step()
            if number == 3000:
                bm.report()

    bm.named("main")(lambda: [bm.work(4) for _ in stream()])()
    assert bm.paths("calls", "self_ms", "max_ms", "yields", "counters") == {
        "main": (1, 20_000, 35_000, None, {}),
        "main > stream": (1, 5000, 15_000, 5000, {"items": 5000}),
        "main > stream > step": (5000, 10_000, 2, None, {}),
    }


@pytest.mark.parametrize("other_variables", [0, 3, 200])
def test_a_copied_context_keeps_the_span_that_it_was_made_in(bm, other_variables):
    """The compiled recorder changes the current span in place, which a copy must never see."""
    variables = [contextvars.ContextVar(f"other{number}") for number in range(other_variables + 1)]

    async def main():
        for variable in variables[1:]:
            variable.set(object())
        with bm.span("parent"):
            copies = [contextvars.copy_context() for _ in variables]
            for copy, variable in zip(copies, variables, strict=True):
                copy.run(variable.set, "its own map now")
            with bm.span("sibling"):
                for copy in copies:
                    copy.run(bm.op("child"))
                bm.op("own")()

    asyncio.run(main())
    assert bm.paths("calls") == {
        "parent": 1,
        "parent > sibling": 1,
        "parent > sibling > own": 1,
        "parent > child": len(variables),
    }


@pytest.mark.slow
def test_a_million_calls_leak_no_references():
    bm, result = Rig(time.perf_counter_ns), object()
    step, stream = bm.named("step")(lambda: result), bm.named("stream")(lambda: (result for _ in range(45)))
    broken = bm.named("broken")(lambda: (1 / 0 for _ in "x"))

    @bm.named("main")
    def main():
        for _ in stream():
            step()
        with pytest.raises(ZeroDivisionError):
            list(broken())

    def state_after(rounds):
        for _ in range(rounds):
            main()
            for _ in range(10):
                step()
        bm.reset()
        gc.collect()
        recorder = bm._recorder
        return [sys.getrefcount(value) for value in (result, recorder, recorder.config)], sys.getallocatedblocks()

    (counts, blocks), (later_counts, later_blocks) = state_after(500), state_after(10_000)
    assert later_counts == pytest.approx(counts, abs=3)  # each site may still point to an earlier recording
    assert later_blocks - blocks < 5000


def test_a_note_says_when_timing_is_much_of_an_operation(bm):
    with bm.span("main"):
        bm.op("plain", 0.01)()
        with bm.span("block"):
            bm.work(0.01)
        bm.op("counts", 0.01, lambda: bm.count("a"), lambda: bm.count("b"))()
        list(bm.named("stream")(lambda: (bm.work(0.003) for _ in "abc"))())
        bm.op("net", 5, stage="inference")()
    report = bm.report()
    [shard] = report._run.shards
    shard.form_costs_ns = {"call": 100, "block": 600, "resume": 200, "count": 300}
    [note] = [note for note in report.notes if note.startswith("Timing adds over 5%")]
    assert "of block (about 0.6 us a call), counts (about 0.7 us a call), stream (about 0.7 us a call)." in note
    real = Rig(time.perf_counter_ns)
    real.timeit(abs)(1)
    assert set(real.report()._run.shards[0].form_costs_ns) == {form.value for form in Form}


def test_a_generator_whose_last_resume_is_added_first(bm):
    @bm.named("stream")
    def stream():
        for _ in range(8):
            bm.count("items")
            yield
        raise KeyError

    worker = bm.named("worker")(lambda job: job())
    items = stream()

    def take_some_then_hand_over():
        for _ in range(4):
            next(items)
        with pytest.raises(KeyError):
            contextvars.Context().run(worker, lambda: list(items))

    worker(take_some_then_hand_over)
    assert bm.paths("calls", "errors", "yields", "counters")["worker > stream"] == (1, 1, 8, {"items": 8})
    assert bm._recorder.catch_up().calls == []


def test_a_long_chain_of_generators_is_freed_without_recursion(script):
    """Each was last resumed by the next, and so refers to it."""
    script("""
        import gc, threading
        from pipeinstr import Benchmark

        def relay(box):
            yield
            yield [next(earlier, None) for earlier in box] and box.clear()

        def main():
            bm = Benchmark(True)
            relays, earlier = [bm.timeit_with_options(name)(relay) for name in "ab"], iter(())
            for number in range(20_000):
                later = relays[number % 2](box := [])
                next(later)
                box.append(earlier)
                next(later)
                earlier = later
            bm.report()

        threading.stack_size(1 << 19)
        thread = threading.Thread(target=lambda: (main(), gc.collect()))
        thread.start()
        thread.join()
    """)
