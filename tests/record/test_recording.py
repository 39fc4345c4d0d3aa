import contextlib
import pickle
import random
import threading
import tracemalloc

import pytest
from support import Clock, Rig, summary, table_rows

from pipeinstr import Benchmark
from pipeinstr.model.histogram import Histogram
from pipeinstr.model.labels import WAIT_COUNTERS


def test_recursion_is_part_of_the_outer_call(bm):
    leaf = bm.op("leaf", 1)

    @bm.named("split")
    def split(depth):
        bm.work(2)
        return split(depth - 1) if depth else leaf()

    split(3)
    assert bm.paths("calls", "total_ms", "self_ms") == {"split": (1, 9, 8), "split > leaf": (1, 1, 1)}


def test_deep_mutual_recursion_is_reported(bm):
    ping = bm.named("ping")(lambda depth: pong(depth))
    pong = bm.named("pong")(lambda depth: ping(depth - 1) if depth else bm.work(1))
    ping(180)
    assert bm.summary()["End-to-End"] == 1
    assert len(pickle.loads(pickle.dumps(bm.report())).operations()) == 362


def test_exception_is_recorded_and_leaves_no_trace(bm):
    error = KeyError("boom")

    @bm.named("net", "inference")
    def net(fail):
        bm.work(4)
        if fail:
            raise error

    predict = bm.named("predict")(lambda fail: net(fail))
    with pytest.raises(KeyError) as caught:
        predict(True)
    predict(False)
    assert caught.value is error
    assert bm.paths("calls", "errors", "total_ms") == {"predict": (2, 1, 8), "predict > net": (2, 1, 8)}
    assert "net (1 of 2)" in bm.notes()


def test_at_sign_in_a_name(bm):
    bm.op("predict", 0, bm.op("recall@10", 3))()
    assert bm.detail() == [("recall@10", 3)]
    name, location = bm.gather()[2][0]
    assert bm.logs[f"{name}@{location}"] == [3]
    assert "support.py:" in location


def test_report_more_calls_report(bm):
    predict = bm.named("predict")(lambda ms: bm.op("net", ms)())
    predict(2)
    first = bm.report()
    assert bm.gather_pipeline()[0][0] == [1, "predict", 2]
    predict(4)
    assert bm.gather_pipeline()[0][0] == [1, "predict", 3]
    assert first.operations()[0]["calls"] == 1


def test_reset_inside_a_call_leaves_that_call_out(bm):
    net = bm.op("net", 5, stage="inference")
    predict = bm.named("predict")(lambda then: (bm.work(1), bm.op("pre", 2, then)(), net()))
    predict(bm.reset)
    predict(lambda: None)
    assert bm.sizes() == (1, 1, 1)
    assert bm.summary() == summary(2, 5, 0, 1)
    assert "reset during a call of predict, so that call is left out" in bm.notes()


def test_warmup_inside_the_only_call(bm):
    net = bm.op("net", 5, stage="inference")
    bm.op("main", 100, bm.start_warmup, net, bm.stop_warmup, net, net)()
    assert bm.paths("calls", "total_ms") == {"main": (1, 10), "main > net": (2, 10)}


def test_report_inside_the_only_call(bm):
    with bm.span("main"):
        bm.op("net", 5, stage="inference")()
        bm.work(1)
        assert bm.summary() == summary(0, 5, 0, 1)
        assert "1 call still running counted" in bm.notes()
        bm.work(2)
    assert bm.paths("calls", "total_ms", "max_ms") == {"main": (1, 8, 8), "main > net": (1, 5, 5)}


def test_half_a_call_does_not_skew_a_report(bm):
    seen = []
    predict = bm.named("predict")(lambda look: (bm.op("pre", 2)(), look and seen.append(bm.summary()), bm.work(8)))
    predict(False)
    predict(True)
    assert seen == [summary(2, 0, 0, 8)]


def test_a_long_call_is_exact(bm):
    step = bm.op("step", 1, bm.op("inner", 2))
    bm.op("main", 7, bm.op("loop", 3, *[step] * 5000))()
    assert bm.paths("calls", "self_ms", "max_ms") == {
        "main": (1, 7, 15010),
        "main > loop": (1, 3, 15003),
        "main > loop > step": (5000, 5000, 3),
        "main > loop > step > inner": (5000, 10000, 2),
    }


def test_pausing(bm):
    step = bm.op("step", 1)
    bm.stop_timing()
    late = bm.op("late", 1)
    step()
    bm.start_timing()
    step()
    late()
    assert bm.paths("calls") == {"step": 1, "late": 1}


def test_starting_a_disabled_recorder():
    bm = Benchmark(False, clock=Clock())
    assert bm.timeit(len) is len
    bm.start_timing()
    assert bm.timeit(len)("abc") == 3
    assert [record["path"] for record in bm.report().operations()] == ["len"]


def test_recorders_are_independent(bm):
    other = Benchmark(True, clock=bm.clock)
    other.timeit_with_options("theirs")(bm.op("ours", 1))()
    assert list(bm.paths()) == ["ours"]
    assert [record["path"] for record in other.report().operations()] == ["theirs"]


def test_threads_have_their_own_current_span(bm):
    with bm.span("main"):
        thread = threading.Thread(target=bm.op("elsewhere", 1))
        thread.start()
        thread.join()
    assert set(bm.paths()) == {"main", "elsewhere"}


def test_spans_and_counters(bm):
    bm.count("lost")
    for _ in range(2):
        with bm.span("request", items=3), contextlib.suppress(ValueError), bm.span("net", stage="inference"):
            bm.work(250)
            bm.count("tokens", 10)
            bm.count("tokens")
            raise ValueError
    assert bm.paths("errors", "items", "counters") == {"request": (0, 6, {}), "request > net": (2, 0, {"tokens": 22})}
    assert table_rows(bm.report(), "Counters") == [["request > net", "tokens", 22, 11, 44]]
    assert "count('lost') was called outside" in bm.notes()


def test_the_counters_table_leaves_out_our_own_counts_of_waits(bm):
    bm.op("request", 500, lambda: [bm.count(name, 2) for name in (*WAIT_COUNTERS, "tokens")])()
    assert table_rows(bm.report(), "Counters") == [["request", "tokens", 2, 2, 4]]


def test_a_span_left_out_of_order(bm):
    def untimed():
        with bm.span("leaky"):
            yield

    with bm.span("main"):
        steps = untimed()
        next(steps)
        bm.op("finish", 1, steps.close)()
        bm.op("after", 2)()
    assert bm.paths("total_ms")["main > after"] == 2


def test_failing_items_function_is_one_warning(bm, capsys):
    step = bm.op("step", 1, items=lambda: 1 / 0)
    step()
    step()
    assert capsys.readouterr().err.count("ZeroDivisionError") == 1
    assert bm.paths("calls", "items") == {"step": (2, 0)}


def test_logs_keep_the_latest_thousand(bm):
    step = bm.named("step")(lambda ms: bm.work(ms))
    for ms in range(1500):
        step(ms)
    assert list(bm.logs.values()) == [list(range(500, 1500))]


@pytest.mark.parametrize("seed", range(5))
def test_percentiles_are_within_one_percent(seed):
    rng = random.Random(seed)
    values = sorted(int(rng.lognormvariate(4 * seed, 2)) for _ in range(rng.randint(1, 3000)))
    histogram = Histogram.of(values[::2])
    for value in values[1::2]:
        histogram.add(value)
    assert histogram == Histogram.of(values)
    for percent in (1, 50, 90, 99, 100):
        assert histogram.percentile(percent) == pytest.approx(values[-(-len(values) * percent // 100) - 1], rel=0.01)


@pytest.mark.slow
def test_paths_past_the_limit_keep_their_time(bm):
    inner = bm.op("inner", 1)
    with bm.span("serve"):
        for number in range(6000):
            with bm.span(f"request {number}"):
                bm.work(1)
                inner()
    paths = bm.paths("self_ms")
    assert len(paths) <= 10_002
    assert paths["serve > (overflow)"] == 2000
    assert sum(paths.values()) == bm.summary()["Core"] == 12_000
    assert "Use fixed names" in bm.notes()
    assert len(str(bm.report()).splitlines()) < 300


@pytest.mark.parametrize("inside_one_call", [False, True])
@pytest.mark.slow
def test_memory_is_flat(bm, inside_one_call):
    predict = bm.op("predict", 1, bm.op("pre", 2), bm.named("stream")(lambda: (x for x in "a")))
    with bm.span("main") if inside_one_call else contextlib.nullcontext():
        tracemalloc.start()
        sizes = []
        for calls in (3_000, 20_000):
            for _ in range(calls):
                predict()
            bm.report()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert sizes[1] - sizes[0] < 200_000


@pytest.mark.parametrize("size", [0, -1, 1.5, "8", True])
def test_bad_batch_size(bm, size):
    with pytest.raises(ValueError, match="positive integer"):
        bm.collect(size)


def test_notes_past_the_limit_are_counted(bm):
    for number in range(60):
        bm.count(f"lost {number}")
    assert "10 further notes are left out" in bm.notes()


def test_the_costliest_entry_point_keeps_its_sample_however_late_it_starts(monkeypatch):
    monkeypatch.setattr("pipeinstr.record.paths._KEPT_WORDS", 20_000)
    bm = Rig()
    for number in range(100):
        route = bm.op(f"route {number}", 1, bm.op("net", 1, stage="inference"))
        for _ in range(20):
            route()
    for ms in (50, 50, 90, *[50] * 17):
        bm.op("late", 1, bm.op("net", ms, stage="inference"))()
    report = bm.report()
    assert table_rows(report, "Slowest Iteration")[0][:3] == ["net", 50, 90]
    sizes = [len(root.sample.uniform) for root in report._overview.roots]
    assert (sizes[-1], min(sizes)) == (20, 5)
    assert all(root.sample.slowest for root in report._overview.roots)
