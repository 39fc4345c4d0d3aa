import _thread
import asyncio
import contextlib
import ctypes
import gc
import pickle
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Clock, Rig, paths_of, summary

from pipeinstr import Benchmark
from pipeinstr.record.core import RECORDER
from pipeinstr.record.paths import Path
from pipeinstr.record.rows import ROW, Pages


def run_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def assert_adds_up(bm):
    detail, rows, _ = bm.gather()
    times = {row[3]: row[4] for row in rows}
    assert all(row[4] >= 0 for row in detail + rows)
    if times:
        assert times["Core"] + times["Other"] - times.get("Overlap", 0) == pytest.approx(times["End-to-End"])


@pytest.fixture
def eager_switching():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.slow
def test_sixteen_threads_with_reports_meanwhile(eager_switching, capsys):
    bm = Benchmark(True)
    net = bm.timeit_with_options("net", stage="inference")(lambda: bm.count("tokens", 2))
    request = bm.timeit_with_options("request")(lambda: net())
    with ThreadPoolExecutor(16) as pool:
        clients = [pool.submit(lambda: [request() for _ in range(20_000)]) for _ in range(16)]
        while not all(client.done() for client in clients):
            assert_adds_up(bm)
    assert paths_of(bm.report(), "calls", "counters") == {
        "request": (320_000, {}),
        "request > net": (320_000, {"tokens": 640_000}),
    }
    assert capsys.readouterr().err == ""


def test_many_threads_under_one_call(eager_switching, capsys):
    bm = Benchmark(True)
    inner = bm.timeit_with_options("inner")(lambda: None)
    step = bm.timeit_with_options("step")(lambda: inner())
    with bm.span("main"), ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(bm.bind(lambda: [step() for _ in range(5000)])) for _ in range(8)]
        while not all(job.done() for job in jobs):
            assert_adds_up(bm)
    assert paths_of(bm.report(), "calls") == {"main": 1, "main > step": 40_000, "main > step > inner": 40_000}
    assert_adds_up(bm)
    assert capsys.readouterr().err == ""


def test_a_thousand_tasks_some_cancelled(bm):
    @bm.named("net", "inference")
    async def net(gate):
        await gate.wait()

    request = bm.named("request")(lambda gate: net(gate))

    async def main():
        gate = asyncio.Event()
        tasks = [asyncio.create_task(request(gate)) for _ in range(1000)]
        await asyncio.sleep(0)
        bm.work(500)
        for task in tasks[:100]:
            task.cancel()
        gate.set()
        await asyncio.wait(tasks)

    asyncio.run(main())
    assert bm.paths("calls", "errors", "max_ms") == {"request": (1000, 100, 500), "request > net": (1000, 100, 500)}
    assert "Throughput: 2,000 instances/s over 0.500 s. Peak concurrency: 1000." in str(bm.report())


def test_a_generator_resumed_and_closed_by_other_threads(bm):
    @bm.named("stream")
    def stream():
        with bm.span("open"), contextlib.suppress(GeneratorExit):
            while True:
                bm.work(1)
                yield
        bm.work(4)

    items = stream()
    for step in (items.__next__, items.__next__, items.close):
        run_thread(step)
        bm.work(100)
    bm.op("after", 1)()
    assert bm.paths("calls", "errors", "total_ms") == {
        "stream": (1, 0, 6),
        "stream > open": (1, 0, 2),
        "after": (1, 0, 1),
    }


def test_an_async_generator_resumed_and_closed_by_other_tasks(bm):
    @bm.named("stream")
    async def stream():
        async with bm.span("open"):
            while True:
                bm.work(1)
                yield

    async def main():
        items = stream()
        for step in (items.__anext__, items.__anext__, items.aclose):
            await asyncio.ensure_future(step())
            bm.work(100)

    asyncio.run(main())
    assert bm.paths("calls", "total_ms") == {"stream": (1, 2), "stream > open": (1, 2)}


def test_threads_started_by_native_code(bm):
    libc, request = ctypes.CDLL(None), bm.op("request", 1, bm.op("net", 2))
    callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(request)
    threads = threading.active_count()
    for _ in range(20):
        handle = ctypes.c_void_p()
        assert libc.pthread_create(ctypes.byref(handle), None, callback, None) == 0
        libc.pthread_join(handle, None)
    assert bm.paths("calls", "total_ms") == {"request": (20, 60), "request > net": (20, 40)}
    assert threading.active_count() == threads


def test_bind_and_to_thread_carry_the_parent(bm):
    net = bm.op("net", 5, stage="inference")
    with ThreadPoolExecutor(1) as pool:
        with bm.span("request"):
            list(pool.map(bm.bind(net), range(2)))
            asyncio.run(asyncio.to_thread(net))
        pool.submit(net).result()
    assert bm.paths("calls") == {"request": 1, "request > net": 3, "net": 1}
    assert pickle.loads(pickle.dumps(bm.bind(abs)))(-1) == 1


def test_threads_side_by_side_give_overlap(bm):
    both_inside = threading.Barrier(2, action=lambda: bm.work(10))
    net = bm.named("net", "inference")(lambda _: both_inside.wait())
    with ThreadPoolExecutor(2) as pool, bm.span("request"):
        list(pool.map(bm.bind(net), range(2)))
    assert bm.summary() == summary(0, 20, 0, 0, Overlap=10)


@pytest.mark.slow
def test_short_lived_threads_leave_nothing_behind(bm):
    request, sizes, done = bm.op("request", 1, bm.op("net", 2)), [], threading.Semaphore(0)
    tracemalloc.start()
    for _ in range(2):
        for _ in range(3000):
            _thread.start_new_thread(lambda: (request(), done.release()), ())
            done.acquire()
        bm.report()
        gc.collect()
        # Not what is made in this file: Python 3.11.0 itself leaks for each thread that is started.
        held = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(False, __file__)])
        sizes.append(sum(trace.size for trace in held.traces))
        del held
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 100_000


def test_work_bound_inside_a_generator_counts_while_that_runs(bm):
    go, done = threading.Semaphore(0), threading.Semaphore(0)

    @bm.named("generate", "inference")
    def generate():
        done.release()
        for _ in range(3):
            go.acquire()
            bm.work(10)
            done.release()

    @bm.named("stream")
    def stream():
        thread = threading.Thread(target=bm.bind(generate))
        thread.start()
        done.acquire()
        for _ in range(3):
            go.release()
            done.acquire()
            yield
        thread.join()

    for number, _ in enumerate(stream()):
        bm.work(100 if number < 2 else 0)
    assert bm.summary() == summary(0, 30, 0, 0)
    assert "200.000 ms of generate came after the caller had ended" in bm.notes()


def test_an_iterator_that_two_threads_step_at_once():
    """The second thread comes in just as the first begins its step, and is still inside when that one goes on."""
    is_inside, may_leave, waiting = threading.Event(), threading.Event(), []

    class InterruptedClock(Clock):
        def __call__(self):
            if waiting:
                waiting.pop().start()
                is_inside.wait()
            return self.now

    def take():
        if threading.current_thread() is other:
            is_inside.set()
            may_leave.wait()
        else:
            bm.work(1)

    bm = Rig(InterruptedClock())
    shared = bm.watch_generator(iter(take, "end"), "shared")
    other = threading.Thread(target=shared.__next__)
    with bm.span("draw"):
        waiting.append(other)
        next(shared)
        may_leave.set()
        other.join()
        bm.work(2)
    assert bm.paths("calls", "self_ms") == {"draw": (1, 2), "draw > shared": (1, 1)}
    assert "still running" not in bm.notes()


def test_a_reset_while_another_call_is_fetching_its_row(monkeypatch):
    """The compiled core writes through plain pointers, so the memory must outlast them."""
    bm, fetch, memory = Rig(), Path.page, []

    def fetch_then_reset(path, histogram, octave):
        if histogram != ROW or memory:
            alive.append(memory[0]() is not None)
            return fetch(path, histogram, octave)
        page = fetch(path, histogram, octave)
        memory.append(weakref.ref(page))
        bm.reset()
        return page

    alive = []
    monkeypatch.setattr(Path, "page", fetch_then_reset)
    bm.op("request", 1)()
    assert alive
    assert all(alive) or RECORDER == "python"


@pytest.mark.parametrize("event", ["reset", "fork"])
def test_a_task_that_outlives_its_caller_is_not_lost_in_silence(bm, event):
    @bm.named("serve")
    async def serve(gate):
        await gate.wait()
        bm.op("net", 1)()

    async def main():
        gate = asyncio.Event()
        with bm.span("start"):
            task = asyncio.create_task(serve(gate))
            await asyncio.sleep(0)
        for _ in range(2):
            bm.reset() if event == "reset" else bm._recorder.start_afresh_in_child()
        gate.set()
        await task

    asyncio.run(main())
    if event == "reset":
        assert "reset while serve ran on after its caller had ended" in bm.notes()
    else:
        assert bm.paths("calls") == {"net": 1}


def test_two_calls_that_each_make_the_same_row(monkeypatch):
    """The page of the one that comes second is left empty."""
    bm, make = Rig(), Pages.new
    request = bm.op("request", 1)

    def make_after_another_call(*args):
        monkeypatch.undo()
        request()
        bm.report()
        return make(*args)

    monkeypatch.setattr(Pages, "new", make_after_another_call)
    request()
    bm.report()
    assert bm.paths("calls", "total_ms") == {"request": (2, 2)}
