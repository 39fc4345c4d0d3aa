"""A service's locks and its headroom, on the fake clock and the fake sampler."""

import asyncio
from functools import partial

import pytest
from requests_rig import serve
from support import SampledRig

import pipeinstr
from pipeinstr.analysis.headroom import ResourceKind, headroom_of
from pipeinstr.analysis.locks import hold_of
from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.web import event_loop
from pipeinstr.instrument.web.requests import current
from pipeinstr.instrument.wrappers import timed_function
from pipeinstr.model.labels import POOL_FULL
from pipeinstr.model.roles import Role
from pipeinstr.model.stacks import Place
from pipeinstr.report import Report

MS = 1_000_000


@pytest.fixture
def bm():
    return SampledRig()


def lock_of(bm, wait_ms):
    """As a native lock, it has no frame of its own."""
    return type("Lock", (), {"__enter__": staticmethod(partial(bm.wait, wait_ms)), "__exit__": lambda *_: None})()


def load(bm, function, idle_ms=0, requests=60, pool_size=0, thread_wait_ms=0):
    site = Site(bm._recorder, location_of(function), Options("handler", role=Role.HANDLER))
    handler = timed_function(site, function)

    def answer():
        request = current.get()
        if thread_wait_ms:
            request.count(POOL_FULL)
            step = request.start_step(request.service.pool_wait)
            bm.clock.work(thread_wait_ms)
            request.end_step(step)
        start = bm.clock()
        handler()
        if pool_size:
            request.count_thread_time(start, pool_size)

    for _ in range(requests):
        serve(bm, answer)
        bm.clock.work(idle_ms)
    return bm.report()


def headroom(report):
    return headroom_of(report._overview._account)


def codes(report):
    return {finding["code"] for finding in report.findings}


def test_a_lock_and_not_the_pool_is_blamed_when_its_waiters_fill_the_pool(bm):
    lock, net = lock_of(bm, 30), bm.op("net", 5, stage="inference")

    def handler():
        with lock:
            net()

    report = load(bm, handler, requests=5, thread_wait_ms=965)
    (finding,) = report.findings
    assert (finding["code"], finding["share"]) == ("lock", pytest.approx(0.995))
    assert finding["location"] == f"{__file__}:{handler.__code__.co_firstlineno + 1}"


def test_a_short_wait_for_a_lock_leaves_the_pool_to_blame(bm):
    lock, net = lock_of(bm, 3), bm.op("net", 30, stage="inference")

    def handler():
        with lock:
            net()

    assert codes(load(bm, handler, requests=5, thread_wait_ms=100)) == {"saturated"}


def test_a_lock_is_held_by_the_steps_in_its_block_and_sets_the_headroom(bm, tmp_path):
    model_lock, net = lock_of(bm, 10), bm.op("net", 15, stage="inference")

    def tokenize():
        bm.work(5)

    def handler():
        bm.wait(15)
        with model_lock, open(__file__):
            tokenize()
            net()

    load(bm, handler, idle_ms=5).save(tmp_path)
    report = pipeinstr.load(tmp_path)
    hold = hold_of("model_lock", report._overview.pipelines[0], report._run)
    assert (hold.time_ns, hold.step_ns) == pytest.approx((60 * 20 * MS, 60 * 15 * MS))
    resource, busy, rate = headroom(report)
    assert (resource.kind, busy, rate) == (ResourceKind.LOCK, pytest.approx(0.4, abs=0.01), pytest.approx(50))


def test_a_job_on_another_thread_that_takes_the_lock_is_not_in_its_block(bm):
    lock, net = lock_of(bm, 10), bm.op("net", 15, stage="inference")

    def job():
        with lock:
            net()

    timed = timed_function(Site(bm._recorder, location_of(job), Options("job", role=Role.HANDLER)), job)
    run = load(bm, lambda: timed(), idle_ms=5)._run
    [handler] = Report(run)._overview.pipelines[0].roots[0].children
    del run.shards[0].whole_run.called_from[str(handler.children[0].id)]  # no stack leads from one thread to the other
    assert hold_of("lock", Report(run)._overview.pipelines[0], run).time_ns == pytest.approx(60 * 15 * MS)


@pytest.mark.parametrize("is_semaphore", [False, True])
def test_nothing_is_said_if_a_locks_size_or_holder_is_unknown(bm, is_semaphore):
    lock, net = lock_of(bm, 10), bm.op("net", 15, stage="inference")
    lock.acquire = lock.__enter__

    def with_block():
        with lock:
            net()

    def without_block():
        lock.acquire()
        net()

    run = load(bm, with_block if is_semaphore else without_block, idle_ms=20, pool_size=1)._run
    for seen in (seen for samples in run.shards[0].whole_run.inside.values() for seen in samples if is_semaphore):
        seen.stack += (Place("/lib/threading.py", "Semaphore.acquire"),)
    assert (headroom(Report(run)), codes(Report(run))) == (None, {"lock"})


def hold_the_loop(bm, **options):
    async def steps():
        bm.work(20)
        await asyncio.sleep(0)

    def handler():
        driven = event_loop.drive(current.get(), steps())
        for _ in driven:
            bm.wait(10)

    return load(bm, handler, **options)


def test_an_event_loop_sets_no_headroom_while_requests_wait_for_the_programs_own_pool(bm):
    assert headroom(hold_the_loop(bm, idle_ms=10, thread_wait_ms=20)) is None


def test_an_event_loop_is_busy_for_as_long_as_requests_hold_it(bm):
    resource, busy, rate = headroom(hold_the_loop(bm, idle_ms=70))
    assert (resource.kind, busy, rate) == (ResourceKind.EVENT_LOOP, pytest.approx(0.2, abs=0.01), pytest.approx(50))


@pytest.mark.parametrize(
    ("step", "pool_size", "requests", "rate"),
    [
        ("wait", 2, 60, 100),
        ("work", 2, 60, None),  # the GIL may fill first
        ("wait", 5, 60, None),  # too idle to rule out a lock
        ("wait", 2, 49, None),
    ],
)
def test_a_pool_sets_the_headroom_only_if_nothing_else_may_fill_first(bm, step, pool_size, requests, rate):
    def handler():
        getattr(bm, step)(20)

    found = headroom(load(bm, handler, idle_ms=10, requests=requests, pool_size=pool_size))
    assert (found and round(found.requests_a_second)) == rate


@pytest.mark.parametrize(("queue_ms", "rate"), [(30, 50), (1, None)])
def test_a_batcher_sets_the_headroom_only_if_its_batches_could_have_grown(bm, queue_ms, rate):
    net = bm.op("net", 20, stage="inference")

    def handler():
        ticket = bm.enqueue()
        bm.wait(queue_ms)
        with bm.batch([ticket]):
            net()

    found = headroom(load(bm, handler))
    assert (found and round(found.requests_a_second)) == rate


@pytest.mark.parametrize("role", [Role.STEP, Role.REMOTE])
def test_headroom_says_that_it_cannot_see_a_remote_services_limit(bm, role):
    step = timed_function(Site(bm._recorder, "", Options("ask", role=role)), lambda: bm.wait(20))
    verdict = " ".join(load(bm, lambda: step(), idle_ms=20, pool_size=1).verdict.split())
    assert "could take about 50 requests a second" in verdict
    assert ("if the remote services" in verdict) == (role is Role.REMOTE)
