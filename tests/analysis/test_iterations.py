"""The per-request view and the Streams table."""

import gc

import pytest
from programs import random_program
from support import Rig, table_rows

import pipeinstr


def serve(bm, requests):
    for pre, net in requests:
        bm.op("request", 1, bm.op("pre", pre), bm.op("net", net, stage="inference"))()


def sample_of(report):
    return report._overview.pipelines[0].entry.sample


def test_slowest_against_median_with_the_cold_call_apart(bm):
    serve(bm, [(2, 900)] + [(2, 5)] * 3000 + [(40, 6)] + [(2, 5)] * 3000)
    assert table_rows(bm.report(), "Slowest Iteration") == [
        ["pre", 2, 40, 38, 2],
        ["net", 5, 6, 1, 900],
        ["Other", 1, 1, 0, 1],
        ["End-to-End", 8, 47, 39, 903],
    ]
    sample = sample_of(bm.report())
    assert (len(sample.uniform), len(sample.slowest)) == (1000, 10)
    assert sum(bool(iteration.events) for iteration in sample) <= 31


def test_a_call_after_warmup_is_not_cold(bm):
    serve(bm, [(2, 900)])
    bm.stop_warmup()
    gc.collect()
    serve(bm, [(2, 5)] * 3)
    assert "Cold" not in str(bm.report())


def test_percentiles_per_stage(bm):
    serve(bm, [(number, 7) for number in range(1, 101)])
    pre, inference, *_ = table_rows(bm.report(), "Stage Latency")
    assert pre[1:] == pytest.approx([50, 90, 99, 100], rel=0.01)
    assert inference[1:] == [7] * 4


def test_the_sample_is_uniform_also_when_merged():
    busy, quiet = Rig(), Rig()
    for seed, (bm, requests) in enumerate([(busy, [(1, 1)] * 4500 + [(2, 1)] * 4500), (quiet, [(3, 1)] * 1000)]):
        bm._recorder.seed(seed)
        serve(bm, requests)
    durations = [it.duration_ns // 10**6 for it in sample_of(pipeinstr.merge([busy.report(), quiet.report()])).uniform]
    assert [durations.count(ms) for ms in (3, 4, 5)] == pytest.approx([450, 450, 100], abs=45)


@pytest.mark.parametrize("seed", range(60))
def test_kept_iterations_add_up(seed):
    bm = Rig()
    random_program(bm, seed, concurrent=False, resets=False)
    for root in bm.report()._overview.roots:
        assert sum(iteration.duration_ns for iteration in root.sample.uniform) == root.total_ns
        assert len(root.sample.uniform) == root.iters == root.iterations.count
        for iteration in root.sample:
            assert sum(iteration.own_ns().values()) == iteration.duration_ns
            assert min(iteration.own) >= 0


def test_streams_table(bm):
    tokens = bm.named("tokens")(lambda: (bm.work(ms) for ms in [80] + [10] * 12))
    for _ in range(10):
        list(tokens())
    assert table_rows(bm.report(), "Streams") == [
        ["tokens", 130, 65, "first item", 80, 80, "", 80],
        ["tokens", "", "", "item gap", 10, 10, 10, 10],
    ]
