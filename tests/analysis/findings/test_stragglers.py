"""A straggler is judged against peers that did the same work."""

import random
from contextlib import suppress

import pytest
from support import Rig, table_rows

from pipeinstr.analysis.overview import Overview
from pipeinstr.analysis.processes import parts_by_process
from pipeinstr.model.run import Process, Run
from pipeinstr.report import Report

NS_PER_MS = 1_000_000


def worker(times, *, step="net", items=1, at_ms=0, at_once=1, other_route=(), fails=False):
    """The shard of a process whose requests took `times`, over one second that began at `at_ms`."""
    rig = Rig()
    model, other = rig.named(step, "inference")(rig.work), rig.named("other")(rig.work)

    @rig.named("request", items=items)
    def request(ms):
        model(ms)
        if fails:
            raise KeyError

    for ms in times:
        with suppress(KeyError):
            request(ms)
    for ms in other_route:
        other(ms)
    shard = rig.report()._run.shards[0]
    shard.peak_concurrency = at_once
    for root in (root for top in shard.trees.values() for root in top.children):
        root.started_ns, root.ended_ns = (at_ms + 1) * NS_PER_MS, (at_ms + 1000) * NS_PER_MS
    return shard


def report_of(*shards):
    for pid, shard in enumerate(shards, 1):
        shard.process = Process(pid, "worker")
    return Report(Run(shards=list(shards)))


def stragglers(*shards):
    texts = [finding["text"] for finding in report_of(*shards).findings if finding["code"] == "straggler"]
    return [text.split(" times")[0].removeprefix("Straggler: ") for text in texts]


STEADY = [10] * 50


@pytest.mark.parametrize("warm_ups", [1, 20])
def test_workers_are_not_judged_against_the_masters_warm_up(warm_ups):
    shards = [worker([2] * warm_ups), worker(STEADY, at_ms=2000), worker(STEADY, at_ms=2000)]
    assert stragglers(*shards) == []
    assert [row[-2] for row in table_rows(report_of(*shards), "Processes")][1:] == [1, 1]


@pytest.mark.parametrize(
    ("times", "options"),
    [
        pytest.param([30] * 4, {}, id="barely used"),
        pytest.param([500] + [10] * 9, {}, id="cold"),
        pytest.param([200, 100, 50] + [10] * 7, {}, id="slow to warm up"),
        pytest.param([30] * 50, {"at_ms": 2000}, id="later"),
        pytest.param([30] * 50, {"step": "larger net"}, id="other steps"),
        pytest.param([30] * 50, {"items": 4}, id="more inputs"),
        pytest.param([30] * 150, {"at_once": 6}, id="more connections"),
        pytest.param([30] * 50, {"at_once": 2, "other_route": [100] * 10}, id="another route beside it"),
    ],
)
def test_what_is_no_straggler(times, options):
    assert stragglers(worker(STEADY), worker(STEADY), worker(times, **options)) == []


def test_a_peer_that_fails_fast_makes_no_straggler():
    assert stragglers(worker([1] * 50, fails=True), worker(STEADY)) == []


def test_a_brief_worker_beside_long_lived_ones_is_no_straggler():
    assert stragglers(worker([10] * 500), worker([15] * 8)) == []


@pytest.mark.parametrize("options", [{}, {"at_once": 4}, {"other_route": [100] * 10}])
def test_a_slow_worker_is_found_though_it_got_fewer_requests(options):
    assert stragglers(worker(STEADY), worker(STEADY), worker([50] * 10, **options)) == ["worker 3 takes 5.0"]


def test_a_slower_process_that_is_excused_does_not_hide_it():
    shards = [worker(STEADY), worker(STEADY), worker([20] * 25), worker([90] * 10, step="larger net")]
    assert stragglers(*shards) == ["worker 3 takes 2.0"]


@pytest.mark.parametrize("seed", range(10))
def test_uneven_requests_make_none_and_hide_none(seed):
    chance = random.Random(seed)

    def uneven(count, factor=1):
        return worker([factor * chance.lognormvariate(2, 0.7) for _ in range(count)])

    healthy = [uneven(chance.choice([5, 10, 30, 100])) for _ in range(8)]
    assert stragglers(*healthy) == []
    assert [text.split(" takes")[0] for text in stragglers(uneven(100, 3), *healthy)] == ["worker 1"]


def test_calls_in_a_workers_loop_are_no_part_of_the_masters_entry_point(auto):
    program = """
        import os
        @benchmark.timeit
        def predict(ms): work(ms)
        def serve(ms):
            for _ in range(10): predict(ms)
        predict(1)
        for ms in (10, 10):
            if not os.fork():
                serve(ms)
                raise SystemExit
            os.wait()
        """
    overview = Overview(auto(program, fake_time=True, compare=False)._run)
    iterations = [[share.pipeline.iters for share in parts_by_process(p, overview.run)] for p in overview.pipelines]
    assert iterations == [[10, 10], [1]]
