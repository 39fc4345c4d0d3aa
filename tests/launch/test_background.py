"""The background thread does its jobs, and the program cannot tell that it is there."""

import sys
import threading

import pytest
from support import PIPELINE

from pipeinstr.launch import background

WITH_FOLDER = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_OUTPUT_DIR": "out"}
GET_A_LOCK = "import _thread; ticked = _thread.allocate_lock(); ticked.acquire()"
TICKING = """
import os, sys, warnings
from pipeinstr.launch import background
background.every(0.001, lambda: ticked.locked() and ticked.release())
def ticks():
    return all(ticked.acquire(timeout=30) for _ in range(3))
def threads():
    return len(os.listdir("/proc/self/task"))
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_jobs_share_one_thread_and_stop_apart(capsys):
    first, second, turns = [], [], threading.Semaphore(0)

    def once():
        first.append(threading.get_native_id())
        raise KeyError("mistake")

    background.every(0, once)
    job = background.every(0.001, lambda: (second.append(threading.get_native_id()), turns.release()))
    assert all(turns.acquire(timeout=30) for _ in range(3))
    job.stop()
    assert first == [second[0]] != [threading.get_native_id()]
    assert capsys.readouterr().err.count("KeyError") == 1


def test_a_stopped_job_is_not_called_again():
    calls, done = [], threading.Event()
    job = background.every(0.05, lambda: calls.append(job.stop()))
    later = background.every(0.2, done.set)
    assert done.wait(30)
    later.stop()
    assert calls == [None]


@on_linux
@pytest.mark.parametrize("tracing", ["", "def trace(*_): return trace\nsys.settrace(trace)"])
def test_a_fork_sees_one_thread_and_the_thread_comes_back(script, tracing):
    program = """
        counts = set()
        def fork():
            if not os.fork():
                os._exit(threads())
            counts.add(os.waitstatus_to_exitcode(os.wait()[1]))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(30): fork()
        print(counts, caught, ticks(), threads())
        """
    count_at_fork = "import os; os.register_at_fork(before=lambda: counts.add(threads()))"
    assert script(GET_A_LOCK, count_at_fork, TICKING, tracing, program).stdout == "{1} [] True 2\n"


@on_linux
def test_another_thread_can_be_paused_for_forks(script):
    program = """
        import os
        from pipeinstr.launch.background import PausedForForks
        log = []
        def fork():
            if not os.fork():
                os._exit(len(log))
            print(os.waitstatus_to_exitcode(os.wait()[1]))
        other = PausedForForks(lambda: log.append("start"), lambda: log.append("stop"))
        fork()
        other.close()
        fork()
        print(*log)
        """
    assert script(program).stdout == "2\n4\nstart stop start stop\n"


@on_linux
def test_a_forked_child_gets_a_thread_for_its_own_journal(script):
    program = """
        import os
        if not os.fork():
            os._exit(len(os.listdir("/proc/self/task")))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        """
    done = script(PIPELINE, program, **WITH_FOLDER)
    assert (done.stdout, done.stderr) == ("2\n", "")


def test_mocks_are_not_called(script):
    patches = """
        from unittest import mock
        import pipeinstr
        names = ["time.sleep", "time.monotonic", "_thread.start_new_thread", "_thread.allocate_lock"]
        mocks = [mock.patch(name).start() for name in names]
        """
    check = "[m.reset_mock() for m in mocks]; print(ticks(), sum(m.call_count for m in mocks))"

    assert script(GET_A_LOCK, patches, TICKING, check).stdout == "True 0\n"


@pytest.mark.parametrize("patch_first", [True, False])
def test_gevent_has_nothing_of_ours_to_wait_for(script, patch_first):
    pytest.importorskip("gevent")
    patch = "from gevent import monkey; monkey.patch_all()"
    program = "import gevent\nfor _ in range(3): gevent.spawn(predict)\nprint(gevent.wait(timeout=30), ticks())"
    start = (patch, PIPELINE) if patch_first else (PIPELINE, patch)
    done = script(GET_A_LOCK, *start, TICKING, program, **WITH_FOLDER)
    assert done.stdout == "True True\n"
    assert "Iters 3," in done.stderr
