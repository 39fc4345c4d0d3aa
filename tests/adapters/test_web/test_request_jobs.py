"""Functions that a request runs on another thread."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from requests_rig import serve
from support import SampledRig, paths_of

from pipeinstr.adapters.request_jobs import RequestJobs
from pipeinstr.instrument.binding import Bound
from pipeinstr.instrument.web.handlers import timed_handler

PRELUDE = """
import asyncio, contextvars, functools, threading
from concurrent.futures import ThreadPoolExecutor
from pipeinstr.instrument.web.handlers import watching
from pipeinstr.instrument.web.requests import Request, service_of
pool = ThreadPoolExecutor(2)
@benchmark.timeit_with_options(stage="inference")
def net(): work(5)
def job(ms, times=1):
    work(ms * times); net()
    return ms
async def serve(handler):
    if benchmark._recorder is None: return await handler(asyncio.get_running_loop())
    request = Request(service_of(benchmark._recorder), "GET")
    request.begin(); request.name_route("/", None)
    await watching(handler)(asyncio.get_running_loop())
    request.end()
"""


@pytest.mark.both_recorders
def test_a_job_that_is_waited_for_has_a_row(auto):
    program = """
        class Model:
            def steps(self): return (step for step in "ab")
            def fail(self): raise KeyError
        async def handler(loop):
            print(await loop.run_in_executor(None, job, 1))
            print(await asyncio.to_thread(job, 1, times=2))
            print(await asyncio.wait_for(loop.run_in_executor(pool, functools.partial(job, times=3), 1), 60))
            print(await loop.run_in_executor(pool, contextvars.copy_context().run, job, 4))
            print(pool.submit(job, ms=5).result())
            print(await asyncio.gather(asyncio.to_thread(job, 0)), await asyncio.create_task(asyncio.to_thread(job, 0)))
            print(await asyncio.wait_for(asyncio.to_thread(job, 0), 60))
            print(await asyncio.to_thread(lambda: work(7)), type(await asyncio.to_thread(Model().steps)))
            try: await asyncio.to_thread(Model().fail)
            except KeyError: print("raised")
            await asyncio.to_thread(net); await asyncio.to_thread(functools.reduce, max, [1])
        asyncio.run(serve(handler))
        """
    assert paths_of(auto(PRELUDE, program, fake_time=True), "calls", "total_ms") == {
        "GET /": (1, 67),
        "GET / > job": (8, 55),
        "GET / > job > net": (8, 40),
        "GET / > lambda": (1, 7),
        "GET / > Model.steps": (1, 0),
        "GET / > Model.fail": (1, 0),
        "GET / > net": (1, 5),
    }


def test_the_work_of_a_job_that_outlives_its_request_is_an_entry_point(auto):
    program = """
        began, has_replied, tasks = threading.Barrier(4), threading.Event(), set()
        def later():
            began.wait(); has_replied.wait(); net()
        async def handler(loop):
            loop.run_in_executor(pool, later)
            kept = pool.submit(later)
            tasks.add(task := asyncio.create_task(asyncio.to_thread(later))); task.add_done_callback(tasks.discard)
            await asyncio.sleep(0); began.wait()
        async def main():
            await asyncio.create_task(serve(handler))
            has_replied.set(); await asyncio.gather(*tasks); pool.shutdown()
        asyncio.run(main())
        """
    assert paths_of(auto(PRELUDE, program, fake_time=True), "calls") == {"GET /": 1, "net": 3}


def test_a_pool_sees_the_name_of_a_job(auto):
    program = """
        class Queue(type(pool._work_queue)):
            def put(self, item):
                if item: print(getattr(item, "fn", None) and item.fn.__name__)
                super().put(item)
        pool._work_queue = Queue()
        async def handler(loop): await loop.run_in_executor(pool, job, 1)
        asyncio.run(serve(handler))
        """
    assert paths_of(auto(PRELUDE, program, fake_time=True), "calls")["GET / > job"] == 1


@pytest.fixture
def bm():
    return SampledRig()


@pytest.fixture
def on_thread(bm):
    jobs = RequestJobs(bm._recorder)
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(Bound(bm._recorder, jobs.timed(function, ())[0])).result()


def stages_of(bm, handler):
    timed = timed_handler(bm._recorder, handler)
    for _ in range(10):
        serve(bm, timed)
    return {name.split(" > ")[1].removesuffix(" (sampled)"): stage for name, (stage, _) in bm.rows().items()}


def test_jobs_are_placed_beside_a_model_that_is_not_timed(bm, on_thread):
    def load():
        bm.work(5)

    def predict():
        bm.work(30)

    def save():
        bm.work(20)

    def handler():
        on_thread(load)
        predict()
        on_thread(save)

    stages = {"load": "preprocessing", "predict": "inference", "save": "postprocessing"}
    assert stages_of(bm, handler) == stages
    bm.reset()
    assert stages_of(bm, handler) == stages


def test_steps_are_placed_beside_a_job_that_holds_a_model_that_is_not_timed(bm, on_thread):
    def parse():
        bm.work(5)

    def predict():
        bm.work(30)

    def job():
        predict()

    def save():
        bm.work(20)

    def reply():
        bm.work(10)

    def handler():
        parse()
        on_thread(job)
        on_thread(save)
        reply()

    stages = {"parse": "preprocessing", "job": "inference", "save": "postprocessing", "reply": "postprocessing"}
    assert stages_of(bm, handler) == stages


def test_a_job_that_is_handed_over_outside_the_handler_gets_no_guessed_stage(bm, on_thread):
    def predict():
        bm.work(30)

    def save():
        bm.work(20)

    def handler():
        predict()
        with ThreadPoolExecutor(1) as pool:  # like a task, it has none of the handler's frames
            pool.submit(Bound(bm._recorder, on_thread), save).result()

    assert stages_of(bm, handler) == {"predict": "inference", "save": None}


def test_the_rest_of_a_call_that_hands_its_work_to_a_job_is_not_the_model(bm, on_thread):
    def crunch():
        bm.work(30)

    def infer():
        bm.work(1)
        on_thread(crunch)

    def handler():
        infer()

    assert "inference" not in stages_of(bm, handler).values()
