"""A subinterpreter takes no part in the main interpreter's launch."""

import importlib.util
import sys

import pytest
from support import PIPELINE, paths_of

import pipeinstr

MODULE = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
SHARING_THE_GIL = "'legacy'" if sys.version_info >= (3, 13) else "isolated=False"


@pytest.mark.skipif(sys.platform != "linux" or not importlib.util.find_spec(MODULE), reason="needs subinterpreters")
@pytest.mark.skipif(sys.version_info[:3] == (3, 12, 0), reason="no dataclass works in its subinterpreters")
def test_it_starts_no_thread_and_leaves_the_launch_open(script, tmp_path):
    inside = "from pipeinstr import benchmark; benchmark.timeit(lambda: 1)()"
    program = f"""
        import os, {MODULE} as interpreters
        def look():
            return len(os.listdir("/proc/self/task")), os.listdir("out"), os.listdir("out/.live")
        predict()
        before, other = look(), interpreters.create({SHARING_THE_GIL})
        assert interpreters.run_string(other, {inside!r}) is None
        assert look() == before
        interpreters.destroy(other)
        assert look() == before
        predict()
        """
    done = script(PIPELINE, program, INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR="out")
    assert done.stderr.count("Summary Data") == 1
    assert set(paths_of(pipeinstr.load(tmp_path / "out"), "calls").values()) == {2}
