"""Jobs that are given to a pool under `auto`, and the workers of a pool that is not the standard library's."""

import pickle
import sys

import pytest
from support import write_script

from pipeinstr.program.jobs import job_class

SETTINGS = {"INFER_BENCHMARK_TARGETS": "library:net=inference"}


@pytest.fixture(autouse=True)
def library(tmp_path):
    write_script(tmp_path / "library.py", "import time\ndef net(x): time.sleep(0.01); return x")


def test_a_job_is_pickled_as_its_function():
    assert pickle.loads(pickle.dumps(job_class(3)(abs)))(-2) == 2


@pytest.mark.both_recorders
def test_a_pool_behaves_the_same_and_its_model_is_the_loops(auto):
    program = """
        import gc, weakref, library
        from concurrent.futures import ThreadPoolExecutor
        class Input: pass
        with ThreadPoolExecutor(1) as pool:
            for number in range(5):
                print(pool.submit(library.net, x=number).result())
            print(repr(pool.submit(int, "x").exception()), pool.submit(dict, self=1, fn=2).result())
            given = Input()
            alive = weakref.ref(given)
            pool.submit(id, given).result()
        del given
        print(alive())
    """
    report = auto(program, **SETTINGS)
    assert report.verdict.startswith("Loop at program.py:6: 5 passes")


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_workers_that_are_forked_from_different_places_share_an_entry_point(auto):
    program = """
        import multiprocessing, library
        def classify(number):
            return library.net(number)
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=2) as pool:
            print(pool.map(classify, range(8), chunksize=1))
    """
    assert [(p.name, p.iters) for p in auto(program, **SETTINGS)._overview.pipelines] == [("classify", 8)]


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 keeps the traceback that it began with")
def test_a_job_leaves_no_frame_in_a_traceback():
    with pytest.raises(ZeroDivisionError) as raised:
        job_class(3)(lambda: 1 / 0)()
    assert [entry.name for entry in raised.traceback][1:] == ["<lambda>"]


def test_a_launchers_wait_for_the_program_is_no_cost(auto, tmp_path):
    write_script(tmp_path / "child.py", "import time, library\ntime.sleep(0.2)\nfor n in range(3): library.net(n)")
    report = auto("import subprocess, sys\nsubprocess.run([sys.executable, 'child.py'])", **SETTINGS)
    assert "subprocess.run" not in [row["name"] for row in report.breakdown("(program)")]
