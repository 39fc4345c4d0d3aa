"""A timed call's wait for a thread of a full pool."""

import pytest
from support import paths_of

PRELUDE = """
import asyncio, gc, threading, weakref
from concurrent.futures import Future, ThreadPoolExecutor
from pipeinstr import benchmark
pool, is_free = ThreadPoolExecutor(1), threading.Event()
@benchmark.timeit
def fill():
    pool.submit(is_free.wait)
@benchmark.timeit
def job():
    work(5)
def free():
    work(100); is_free.set()
"""


@pytest.mark.both_recorders
def test_waiting_for_the_result(auto):
    program = """
        @benchmark.timeit
        def handle():
            future = pool.submit(job)
            work(7)
            condition = future._condition
            condition.wait = lambda timeout, wait=condition.wait: (free(), wait(timeout))
            future.result()
            return future
        gc.disable(); fill()
        future = weakref.ref(handle())
        pool.shutdown(); print(future())
        """
    report = auto(PRELUDE, program, fake_time=True)
    assert paths_of(report, "total_ms") == {
        "fill": 0,
        "handle": 112,
        "handle > wait for a thread": 100,
        "handle > job": 5,
    }


@pytest.mark.parametrize("wait", ["futures.wait(jobs)", "list(futures.as_completed(jobs))", "jobs[0].exception()"])
def test_other_ways_to_wait(auto, wait):
    program = f"""
        from concurrent import futures
        class Condition(threading.Condition):
            def wait(self, timeout=None):
                if threading.current_thread() is threading.main_thread() and not is_free.is_set(): free()
                return super().wait(timeout)
        @benchmark.timeit
        def handle():
            jobs = [pool.submit(job), pool.submit(job)]
            work(7)
            {wait}
            jobs[1].result()
            return jobs
        gc.disable(); fill(); threading.Condition = Condition
        jobs = list(map(weakref.ref, handle()))
        pool.shutdown(); print([job() for job in jobs])
        """
    rows = paths_of(auto(PRELUDE, program, fake_time=True), "total_ms")
    assert (rows["handle"], rows["handle > wait for a thread"]) == (117, 100)


def test_awaiting_the_result(auto):
    program = """
        @benchmark.timeit
        async def handle():
            loop = asyncio.get_running_loop()
            loop.call_soon(free)
            await loop.run_in_executor(pool, job)
        fill(); asyncio.run(handle())
        """
    assert paths_of(auto(PRELUDE, program, fake_time=True), "total_ms")["handle > wait for a thread"] == 100


def test_what_is_no_wait_for_a_thread(auto):
    program = """
        @benchmark.timeit
        def never_asks():
            pool.submit(print); work(7); print(pool.submit(print).cancel())
        @benchmark.timeit
        def waits_for_its_own():
            list(pool.map(lambda _: job(), range(4)))
            for _ in range(4): pool.submit(job).result()
        fill(); never_asks(); free(); pool.submit(int).result(); waits_for_its_own()
        """
    rows = paths_of(auto(PRELUDE, program, fake_time=True), "calls")
    assert rows == {"fill": 1, "never_asks": 1, "waits_for_its_own": 1, "waits_for_its_own > job": 8}
