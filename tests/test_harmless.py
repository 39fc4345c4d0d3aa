"""Varied programs do the same with `auto` as without: their output, exit code, imported modules and threads."""

import pytest
from support import write_script

pytestmark = pytest.mark.both_recorders

# Prints at exit what the program's own import statements gave, and the threads on which its code ran uncalled.
WITNESS = """
import _thread, atexit, builtins, gc, os, sys, time
threads, modules, first = {}, {}, (os.getpid(), _thread.get_ident())
def witness(what):
    threads.setdefault(what, set()).add("main" if _thread.get_ident() == first[1] else "another")
def importing(name, scope=None, *rest, real=builtins.__import__, **named):
    module = real(name, scope, *rest, **named)
    if scope is not None and scope.get("__name__") == "__main__":
        modules[name] = getattr(sys.modules[name], "__file__", None)
    return module
builtins.__import__ = importing
@atexit.register
def tell():
    if os.getpid() == first[0]:
        print(sorted(modules.items()), sorted((what, sorted(where)) for what, where in threads.items()))
from pipeinstr import benchmark
@benchmark.timeit_with_options(stage="inference")
def model(x=1):
    time.sleep(0.001)
    return sum(range(2000)) * x
"""
PROGRAMS = {
    "finalizers and collections": """
        import sqlite3, weakref
        gc.set_threshold(50)
        gc.callbacks.append(lambda *_: witness("collection"))
        db = sqlite3.connect(":memory:")
        db.execute("create table done (n)")
        class Job:
            def __init__(self):
                self.cycle = self
                weakref.finalize(self, witness, "weak reference")
            def __del__(self):
                witness("finalizer")
                db.execute("insert into done values (1)")
        for _ in range(300):
            Job(), Job()
            model()
        gc.collect()
        print(db.execute("select count(*) from done").fetchone(), gc.isenabled())
    """,
    "a finalizer that takes a held lock": """
        import threading
        lock = threading.RLock()
        class Buffer:
            def __del__(self):
                with lock: witness("finalizer")
        for _ in range(200):
            with lock:
                buffer = Buffer(); buffer.cycle = buffer; del buffer
                model()
        gc.collect()
        print([thread.name for thread in threading.enumerate()])
    """,
    "objects that watch their attributes": """
        class Lazy:
            def __getattr__(self, name):
                witness("attribute " + name)
                raise AttributeError(name)
            def __repr__(self):
                witness("repr")
                return "lazy"
            def step(self):
                return model()
        print([Lazy().step() for _ in range(50)][0])
    """,
    "files named like the standard library's": """
        import csv, email, tokenize
        print(model(), csv.mine, email.mine, tokenize.mine)
    """,
    "a wrapt of its own, imported after the first hook": """
        import concurrent.futures.thread
        print("wrapt" in sys.modules)
        os.environ["WRAPT_DISABLE_EXTENSIONS"] = "1"
        import wrapt
        wrapt.register_post_import_hook(lambda module: print("hooked", module.__name__), "urllib.request")
        wrapt.wrap_function_wrapper(__name__, "model", lambda wrapped, _, args, kwargs: -wrapped(*args, **kwargs))
        import urllib.request
        print(model(), wrapt.FunctionWrapper.__module__, sorted(name for name in sys.modules if name[:5] == "wrapt"))
    """,
    "a wrapt of its own, imported before any hook": """
        import wrapt
        from concurrent.futures import ThreadPoolExecutor
        @wrapt.patch_function_wrapper(ThreadPoolExecutor, "submit")
        def submit(wrapped, pool, args, kwargs):
            print("submitted", args[1:])
            return wrapped(*args, **kwargs)
        with ThreadPoolExecutor(1) as pool:
            print(pool.submit(model, 2).result(), type(vars(ThreadPoolExecutor)["submit"]))
    """,
    "a thread pool": """
        from concurrent.futures import ThreadPoolExecutor
        def work(x):
            witness("work")
            return model(x)
        with ThreadPoolExecutor(3) as pool:
            print(list(pool.map(work, range(30))))
    """,
    "tasks, one of them cancelled": """
        import asyncio
        async def client(x):
            await asyncio.sleep(0.001 if x else 60)
            witness("task")
            return await asyncio.to_thread(model, x)
        async def main():
            tasks = [asyncio.create_task(client(x)) for x in range(9)]
            await tasks[-1]
            tasks[0].cancel()
            print(await asyncio.gather(*tasks, return_exceptions=True))
        asyncio.run(main())
    """,
    "forked workers": """
        import multiprocessing
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(model, range(20)))
    """,
    "a child program": """
        import subprocess
        model()
        child = subprocess.run([sys.executable, "-c", "print(input()); exit(4)"], input=b"x", capture_output=True)
        print(child.stdout, child.stderr, child.returncode)
    """,
    "an alarm": """
        import signal
        def give_up(*_):
            witness("handler")
            raise TimeoutError
        signal.signal(signal.SIGALRM, give_up)
        for _ in range(10):
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.01)
                while True: model()
            except TimeoutError:
                print("timed out")
    """,
    "an abandoned generator": """
        @benchmark.timeit
        def frames():
            try:
                while True: yield model()
            finally:
                witness("clean-up")
                print("closed")
        for number, _ in zip(range(5), frames()): print(number)
        print("after")
    """,
    "an uncaught error": "model(); print('before'); model(None)",
    "an exit code": "model(); sys.exit(3)",
    "a message as the exit code": "model(); sys.exit('no input')",
    "an abrupt exit": "print(model(), flush=True); os._exit(5)",
    "Ctrl-C": "import signal; model(); signal.raise_signal(signal.SIGINT)",
    "closed descriptors": """
        model()
        os.closerange(2, 100)
        with open("mine", "w+") as mine:
            for _ in range(50): model()
            mine.seek(0)
            print(mine.fileno(), repr(mine.read()))
    """,
    "another working folder": "model(); os.chdir('/'); print(model(), os.getcwd())",
    "a tracer of its own": """
        def tracer(frame, event, _):
            witness("tracer")
        sys.settrace(tracer)
        for _ in range(50): model()
        print(sys.gettrace() is tracer, sys.getprofile())
    """,
}


@pytest.mark.parametrize("folder", ["", pytest.param("out", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_the_same_with_auto(script, tmp_path, name, folder):
    if name.startswith("files named"):
        for shadow in ("csv", "email", "tokenize", "statistics", "html"):
            write_script(tmp_path / f"{shadow}.py", "print('ran', __name__)\nmine = True")
    without = script(WITNESS, PROGRAMS[name], code=None)
    with_auto = script(WITNESS, PROGRAMS[name], code=None, INFER_BENCHMARK="auto", INFER_BENCHMARK_OUTPUT_DIR=folder)
    assert without.stdout
    assert (with_auto.returncode, with_auto.stdout) == (without.returncode, without.stdout), with_auto.stderr
    # A traceback also has the wrapper of a timed function in it.
    assert set(without.stderr.splitlines()) <= set(with_auto.stderr.splitlines())
    assert "pipeinstr: warning" not in with_auto.stderr


HELD_BY_US = {
    "class": "class Net(torch.nn.Linear):\n    def forward(self, x): return x\nNet(2, 2)(x)",
    "method": "class Net(torch.nn.Linear):\n    def encode(s, x): return s.forward(x)\nnet = Net(2, 2)\nnet.encode(x)",
    "items": "from pipeinstr import benchmark\nbenchmark.timeit_with_options(items=lambda x: 1)(lambda x: layer(x))(x)",
    "view": "import flask\napp = flask.Flask('a')\napp.get('/')(lambda: str(layer(x)))\napp.test_client().get('/')",
}


@pytest.mark.models
@pytest.mark.parametrize("use", HELD_BY_US.values(), ids=HELD_BY_US)
def test_a_file_that_is_left_open_keeps_what_was_written(script, tmp_path, use):
    pytest.importorskip("torch")
    opening = """
        import torch
        log = open("log.txt", "w")
        log.write("kept")
        layer, x = torch.nn.Linear(2, 2), torch.ones(2)
    """
    assert "pipeinstr: warning" not in script(opening, use, INFER_BENCHMARK="auto").stderr
    assert (tmp_path / "log.txt").read_text() == "kept"
