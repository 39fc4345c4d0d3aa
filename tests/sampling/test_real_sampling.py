"""The whole run with the real sampler and real processes.

A row needs ten samples. On a busy machine the fallback sampler may take only one in 25 ms of work, so each program does
several times as much work as an idle machine would need.
"""

import sys

import pytest
from support import write_script

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs the native sampler")]
LIBRARY = """
def net(x): return x
def decode():
    import time
    until = time.process_time() + 0.02
    while time.process_time() < until: sum(range(1000))
"""
SETTINGS = {"INFER_BENCHMARK_TARGETS": "library:net=inference"}


@pytest.fixture(autouse=True)
def library(tmp_path):
    write_script(tmp_path / "library.py", LIBRARY)


def rows(report, entry=None):
    return {row["name"]: row for row in report.breakdown(entry)}


@pytest.mark.both_recorders
def test_a_bare_loop_with_start_up_and_code_outside(auto):
    program = """
        import argparse, asyncio, decimal, email.message, unittest
        from library import decode, net
        for _ in range(50): decode()
        for number in range(50):
            net(number)
            decode()
        """
    report = auto(program, compare=False, **SETTINGS)
    assert (rows(report)["decode"]["stage"], rows(report)["decode"]["sampled"]) == ("postprocessing", True)
    assert rows(report, "(program)")["decode"]["stage"] == "preprocessing"
    assert sum(row["share"] for row in report.breakdown()) == pytest.approx(1)
    assert report.verdict.startswith("Loop at program.py:5: 50 passes")
    wall = report.wall()
    assert wall["imports"] > 0
    assert wall.pop("total") == pytest.approx(sum(wall.values()))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_that_only_feed_the_loop_are_background(auto, method):
    program = f"""
        import multiprocessing
        from library import decode, net
        def produce(frames):
            frames.put("ready")
            for _ in range(15):
                decode()
                frames.put(1)
        if __name__ == "__main__":
            context = multiprocessing.get_context({method!r})
            frames = context.Queue()
            worker = context.Process(target=produce, args=[frames])
            worker.start()
            frames.get()  # on a busy machine its start may take longer than its work, and the loop would look idle
            for _ in range(15):
                frame = frames.get()  # on a line of its own, which is all that Python 3.10 can tell apart
                net(frame)
            worker.join()
        """
    report = auto(program, **SETTINGS)
    assert rows(report)["frames.get"]["stage"] == "preprocessing"
    assert ("workers", "decode") in [(row["where"], row["name"]) for row in report.background()]
    assert len(report._overview.pipelines) == 1


def test_workers_that_come_and_go_keep_one_entry_point(auto):
    program = """
        import multiprocessing
        from library import net
        def handle(x): return net(x)
        with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
            pool.map(handle, range(80), chunksize=1)
        """
    report = auto(program, **SETTINGS)
    assert [(pipeline.name, pipeline.iters) for pipeline in report._overview.pipelines] == [("handle", 80)]


def test_a_program_with_no_model_is_told_where_its_time_went(script):
    printed = script("from library import decode\nfor _ in range(25): decode()", INFER_BENCHMARK="auto").stderr
    assert "No model call was seen. decode (program.py:2) takes" in " ".join(printed.split())


@pytest.mark.skipif(sys.version_info < (3, 12), reason="needs eager tasks")
def test_eager_tasks(auto):
    program = """
        import asyncio
        from library import net
        async def cached(): return net(1)
        async def later():
            await asyncio.sleep(0)
            return net(2)
        async def main():
            asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
            print(await asyncio.create_task(cached()), await asyncio.create_task(later()))
        asyncio.run(main())
        """
    assert [row["calls"] for row in auto(program, **SETTINGS).operations()] == [2]


def test_workers_that_load_for_long_and_are_then_killed_by_their_pool(auto):
    program = """
        import multiprocessing, time, library
        def job(x):
            library.decode()
            return library.net(x)
        with multiprocessing.get_context("fork").Pool(1, time.sleep, [4]) as pool:
            pool.map(job, range(20))
        """
    assert auto(program, compare=False, **SETTINGS).breakdown()[0]["name"] == "library.decode"


def test_a_thread_whose_native_thread_computes_is_not_waiting(auto):
    """`atof` stands for a library's work, since it runs on a thread that has no Python."""
    program = """
        import ctypes, time, library
        libc, text, thread = ctypes.CDLL(None), ctypes.create_string_buffer(b"1" * 200_000_000), ctypes.c_ulong()
        def tokenize():
            libc.pthread_create(ctypes.byref(thread), None, libc.atof, text)
            libc.pthread_join(thread, None)
        def pause():
            time.sleep(0.1)
        for _ in range(3):
            tokenize()
            library.net(1)
            pause()
    """
    waiting = {row["name"]: row["waiting"] for row in auto(program, compare=False, **SETTINGS).breakdown()}
    assert waiting["tokenize"] < 0.5 < waiting["pause"]


def test_a_servers_wait_for_requests_is_idle_time(auto):
    program = """
        import socketserver, threading, time
        from http.client import HTTPConnection
        from wsgiref.simple_server import WSGIServer, make_server
        from library import decode
        def app(environ, start_response):
            decode()
            start_response("200 OK", [])
            return [b""]
        class Threaded(socketserver.ThreadingMixIn, WSGIServer): pass
        server = make_server("127.0.0.1", 0, app, Threaded)
        def ask():
            for _ in range(5):
                time.sleep(0.2)
                client = HTTPConnection(*server.server_address)
                client.request("GET", "/")
                client.getresponse().read()
            server.shutdown()
        threading.Thread(target=ask).start()
        server.serve_forever(0.05)
        """
    wall = auto(program, compare=False, **SETTINGS).wall()
    assert wall["idle"] > 100  # of the 1,000 ms in which the client sleeps
