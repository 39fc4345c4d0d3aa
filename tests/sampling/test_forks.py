"""A sampler's thread is not there while the program forks."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize("tracing", ["", "def trace(*_): return trace\nsys.settrace(trace)"])
@pytest.mark.both_recorders
def test_a_fork_sees_one_thread_and_the_thread_comes_back(script, tracing):
    start = """
        import os, sys, warnings
        def threads():
            return len(os.listdir("/proc/self/task"))
        counts = set()
        os.register_at_fork(before=lambda: counts.add(threads()))
        from pipeinstr.sampling.start import start_sampler
        sampler = start_sampler(id)
        """
    program = """
        def fork():
            if not os.fork():
                os._exit(threads())
            counts.add(os.waitstatus_to_exitcode(os.wait()[1]))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(30): fork()
        print(counts, caught, threads())
        """
    assert script(start, tracing, program).stdout == "{1} [] 2\n"


def test_another_thread_can_be_paused_for_forks(script):
    program = """
        import os
        from pipeinstr.sampling.forks import PausedForForks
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


def test_without_sampling_there_is_no_thread(script):
    program = "import os, pipeinstr; pipeinstr.benchmark.timeit(abs)(1); print(len(os.listdir('/proc/self/task')))"
    assert script(program, INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR="out").stdout == "1\n"
