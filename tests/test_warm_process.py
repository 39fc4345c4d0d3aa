"""A program in a warm process must behave as in a fresh one, or the tests that use it prove little."""

import pytest
from support import PIPELINE

pytest.importorskip("torch")
pytestmark = [pytest.mark.warm("torch"), pytest.mark.slow]


@pytest.mark.parametrize(("ending", "code"), [("", 0), ("sys.exit(7)", 7), ("1 / 0", 1), ("os.abort()", -6)])
def test_a_fork_looks_like_a_fresh_process(script, ending, code):
    look = """
        import atexit, os, sys
        names = sorted(name for name in os.environ if "BENCHMARK" in name)
        print(sys.argv, sys.orig_argv, sys.path[0], __name__, __file__, os.getcwd(), input(), names, flush=True)
        atexit.register(print, "the end")
        predict()
        """
    options = {"code": code, "stdin": "typed\n", "INFER_BENCHMARK": 1}
    warm, fresh = (script(PIPELINE, look, ending, warm=library, **options) for library in ("torch", None))
    assert warm.stdout == fresh.stdout
    assert warm.stderr.count("Summary Data") == fresh.stderr.count("Summary Data") == (code >= 0)


def test_what_is_imported_at_the_start(script):
    look = "import sys; print([name for name in ('torch', 'pipeinstr') if name in sys.modules])"
    assert script(look, INFER_BENCHMARK="auto").stdout == "['torch', 'pipeinstr']\n"
    assert script(look).stdout == "['torch']\n"
    assert script(look, warm=None).stdout == script(look, OMP_NUM_THREADS=2).stdout == "[]\n"


def test_a_program_that_hangs_does_not_spoil_the_next(script):
    script("pass")
    with pytest.raises(TimeoutError):
        script("import signal; signal.pause()", timeout=0.2)
    assert script("print('next')").stdout == "next\n"
