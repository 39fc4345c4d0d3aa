"""However a server is told to stop, the whole report and its files exist when its first process ends."""

import importlib.util
import os
import subprocess
import sys
from pathlib import Path
from signal import SIGINT, SIGTERM

import pytest
from servers import FLASK, GUNICORN, UVICORN, serving
from support import PIPELINE, wait_until, write_script

import pipeinstr

pytestmark = [pytest.mark.subprocess, pytest.mark.skipif(sys.platform != "linux", reason="the servers are Linux's")]
holds_sigterm = pytest.mark.skipif(
    importlib.util.find_spec("pipeinstr.launch._sigterm") is None, reason="needs the compiled module"
)

MODEL = """
import os
from pipeinstr import benchmark
@benchmark.timeit
def predict(): return b"42"
"""
ASGI = """
async def app(scope, receive, send):
    if scope["type"] == "http":
        body = predict()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})
"""
WSGI = """
def app(environ, start_response):
    start_response("200 OK", [])
    return [predict()]
"""
WSGIREF = """
from wsgiref.simple_server import make_server
make_server("127.0.0.1", int(os.environ["PORT"]), app).serve_forever()
"""
FLASK_APP = """
import flask
app = flask.Flask(__name__)
app.add_url_rule("/", view_func=lambda: predict(), endpoint="predict")
"""
DJANGO_APP = """
from django.http import HttpResponse
from django.urls import path
urlpatterns = [path("", lambda request: HttpResponse(predict()))]
"""
DJANGO = ("-m", "django", "runserver", "127.0.0.1:{port}", "--settings", "settings")
DJANGO_SETTINGS = 'SECRET_KEY, ROOT_URLCONF, ALLOWED_HOSTS = "test", "app", ["127.0.0.1"]'
LITSERVE_APP = """
import litserve
class API(litserve.LitAPI):
    def predict(self, x): return len(predict())
if __name__ == "__main__":
    server = litserve.LitServer(API(), accelerator="cpu")
    server.run(host="127.0.0.1", port=os.environ["PORT"], generate_client_file=False)
"""
UVICORN_RUN = "import os, uvicorn; uvicorn.run('app:app', host='127.0.0.1', port=int(os.environ['PORT']), workers={})"
RUN = ("-m", "pipeinstr", "run")
TWO = ("--workers", 2)
UVICORN_WORKER = ("-k", "uvicorn.workers.UvicornWorker")
# On Ctrl-C, a worker with threads now and then hangs, with timing off too. gunicorn would wait 30 s to kill it.
PRELOADED = (*GUNICORN, *TWO, "--threads", 2, "--preload", "--graceful-timeout", 3)
REQUESTS = 6


def predictions(report):
    return sum(row["calls"] for row in report.operations() if row["path"].split(" > ")[-1] == "predict")


def assert_whole(ended, status, requests=REQUESTS):
    assert (ended.status, ended.stderr.count("Summary Data")) == (status, 1), ended.stderr
    assert "pipeinstr: warning" not in ended.stderr and "incomplete" not in ended.stderr
    assert {"run.json", "summary.csv", "report.html"} <= set(ended.files)
    assert predictions(ended.report) == requests


def ask(server, requests=REQUESTS):
    assert {server.request() for _ in range(requests)} == {(200, b"42")}


# Each status is what that server gives for that signal with timing off.
@pytest.mark.parametrize(
    ("library", "app", "command", "mode", "number", "status"),
    [
        pytest.param("uvicorn", ASGI, UVICORN, 1, SIGTERM, -SIGTERM, id="uvicorn"),
        pytest.param("uvicorn", ASGI, (*RUN, *UVICORN), "", SIGTERM, -SIGTERM, id="uvicorn under run"),
        pytest.param("uvicorn", ASGI, UVICORN, "auto", SIGINT, 0, id="uvicorn by Ctrl-C"),
        pytest.param("uvicorn", ASGI, ("-c", UVICORN_RUN.format(2)), 1, SIGTERM, 0, id="uvicorn.run with workers"),
        pytest.param("gunicorn", WSGI, PRELOADED, 1, SIGINT, 0, id="preload"),
        pytest.param("gunicorn", ASGI, (*GUNICORN, *UVICORN_WORKER), "auto", SIGTERM, 0, id="uvicorn workers"),
        pytest.param("flask", FLASK_APP, FLASK, "auto", SIGTERM, -SIGTERM, id="flask", marks=holds_sigterm),
        pytest.param(
            "django", DJANGO_APP, (*DJANGO, "--noreload"), 1, SIGTERM, -SIGTERM, id="django", marks=holds_sigterm
        ),
        pytest.param("django", DJANGO_APP, DJANGO, 1, SIGTERM, 0, id="django's reloader"),
    ],
)
@pytest.mark.slow
def test_the_report_is_there_when_the_first_process_ends(tmp_path, library, app, command, mode, number, status):
    pytest.importorskip(library)
    write_script(tmp_path / "app.py", MODEL, app)
    write_script(tmp_path / "settings.py", DJANGO_SETTINGS)
    with serving(tmp_path, command, INFER_BENCHMARK=mode) as server:
        ask(server)
        assert_whole(server.end(number), status)
        assert not (tmp_path / "out/.live").exists()


def test_a_first_process_that_was_not_timed_adds_no_run_of_its_own(tmp_path):
    pytest.importorskip("gunicorn")
    write_script(tmp_path / "app.py", MODEL, WSGI)
    with serving(tmp_path, GUNICORN, INFER_BENCHMARK=1) as server:
        ask(server)
        ended = server.end()
    assert_whole(ended, 0)
    assert [shard.process.name for shard in ended.report._run.shards] == ["worker"]


@holds_sigterm
@pytest.mark.slow
def test_litserve(tmp_path):
    if importlib.util.find_spec("litserve") is None:
        pytest.skip("needs litserve")
    write_script(tmp_path / "app.py", MODEL, LITSERVE_APP)
    with serving(tmp_path, ["app.py"], ready="/health", INFER_BENCHMARK=1) as server:
        assert {server.request("/predict", json={})[0] for _ in range(REQUESTS)} == {200}
        assert_whole(server.end(), -SIGTERM)


@pytest.mark.slow
def test_recycled_workers_leave_a_bounded_folder(tmp_path):
    pytest.importorskip("gunicorn")
    few = "from pipeinstr.launch import live_folder; live_folder._ENDED_KEPT_APART = 2"
    write_script(tmp_path / "app.py", MODEL, few, WSGI)
    with serving(tmp_path, (*GUNICORN, "--preload", "--max-requests", 1), INFER_BENCHMARK=1) as server:
        ask(server, 15)
        assert len(list(tmp_path.glob("out/.live/*/*.jsonl"))) <= 6
        assert_whole(server.end(), 0, 15)


def test_uvicorn_still_reaches_the_programs_handler(tmp_path):
    pytest.importorskip("uvicorn")
    handler = "import signal, sys; signal.signal(15, lambda *_: (predict(), sys.exit(7)))"
    write_script(tmp_path / "app.py", MODEL, ASGI, f"if __name__ == '__main__': {handler}; {UVICORN_RUN.format(1)}")
    with serving(tmp_path, ["app.py"], INFER_BENCHMARK=1) as server:
        ask(server)
        assert_whole(server.end(), 7, REQUESTS + 1)


def while_serving(script, action, before="", **options):
    """Runs `action` on the main thread of a server that has no handler for SIGTERM."""
    program = f"""
        import ctypes, os, signal, socketserver, sys
        {before}
        class Server(socketserver.TCPServer):
            def service_actions(self):
                predict()
                {action}
                sys.exit()
        Server(("127.0.0.1", 0), None).serve_forever(0)
        """
    return script(PIPELINE, program, timeout=60, **options)


@holds_sigterm
def test_a_held_sigterm_lets_the_program_do_nothing_more(script):
    before = "import atexit; atexit.register(os.write, 1, b'exit hook')"
    blocked = "os.system('(sleep 0.1; kill $PPID) &'); os.read(os.pipe()[0], 1)"
    done = while_serving(script, blocked, before, code=-SIGTERM, INFER_BENCHMARK=1)
    assert (done.stdout, done.stderr.count("Summary Data")) == ("", 1)


@pytest.mark.parametrize("library", ["PyDLL", "CDLL"], ids=["with the GIL", "without it"])
def test_a_server_that_is_stuck_in_native_code_still_dies(script, library):
    # `system` goes on waiting after a signal. Its shell ends with us, as its input does.
    stuck = f"ctypes.{library}(None).system(b'kill $PPID; exec cat <&%d' % read)"
    before = "read, write = os.pipe(); os.set_inheritable(read, True); os.dup2(read, 9); read = 9"
    assert "Summary" not in while_serving(script, stuck, before, code=-SIGTERM, INFER_BENCHMARK=1).stderr


@pytest.mark.parametrize(
    ("before", "action", "printed"),
    [
        ("", "print(repr(signal.getsignal(15)))", "<Handlers.SIG_DFL: 0>"),
        ("signal.signal(15, lambda *_: print('own'))", "signal.raise_signal(15)", "own"),
        ("", "signal.signal(15, lambda *_: print('own')); signal.raise_signal(15)", "own"),
        ("signal.signal(15, signal.SIG_IGN)", "signal.raise_signal(15); print('ignored')", "ignored"),
        ("", "os.fork() or (signal.raise_signal(15), os._exit(1)); print(os.wait()[1])", "15"),
    ],
)
def test_the_programs_own_use_of_sigterm_is_left_alone(script, before, action, printed):
    done = while_serving(script, action, before, INFER_BENCHMARK=1)
    assert (done.stdout.strip(), done.stderr.count("Summary Data")) == (printed, 1)


def test_sigterm_is_held_only_while_serving(script):
    caught = "[line for line in open('/proc/self/status') if line.startswith('SigCgt')]"
    before = f"import atexit; first = {caught}; atexit.register(lambda: print(first == {caught}))"
    assert while_serving(script, "pass", before, INFER_BENCHMARK=1).stdout == "True\n"


@holds_sigterm
def test_a_containers_first_process_reports_and_goes_on(tmp_path):
    """The system drops its SIGTERM, so it lives until it is killed outright."""
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run(" ".join([*container, "true"]), shell=True, capture_output=True).returncode:
        pytest.skip("cannot make a namespace")
    write_script(tmp_path / "app.py", MODEL, WSGI, WSGIREF)
    command = ["-c", f"import os, sys; os.execvp('unshare', [*{container}, sys.executable, 'app.py'])"]
    with serving(tmp_path, command, INFER_BENCHMARK=1, TMPDIR=tmp_path) as server:
        first = int(Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text())
        saved = tmp_path / "out/run.json"
        for total in (REQUESTS, 2 * REQUESTS):
            ask(server)
            os.kill(first, SIGTERM)
            wait_until(lambda total=total: saved.exists() and predictions(pipeinstr.load(saved)) == total)
        wait_until(lambda: server.printed().count("Summary Data") == 2)
