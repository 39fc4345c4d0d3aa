"""Applications of no known framework, under real servers."""

import pytest
from metrics_text import Metrics
from servers import GUNICORN, UVICORN, serving
from support import paths_of, write_script

from pipeinstr.export.prometheus import run_text

pytestmark = [pytest.mark.slow, pytest.mark.subprocess]

WSGI = """
def app(environ, start_response):
    start_response("500 No" if environ["PATH_INFO"] == "/fail" else "200 OK", [])
    return (piece for piece in (b"a", b"b"))
"""
ASGI = """
class Model:
    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            await send({"type": "http.response.start", "status": 500 if scope["path"] == "/fail" else 200})
            await send({"type": "http.response.body", "body": b"a", "more_body": True})
            await send({"type": "http.response.body", "body": b"b"})
app = Model()
"""
RUN = "\nimport os\n{}('127.0.0.1', int(os.environ['PORT']), app).serve_forever()"
WSGIREF = "from wsgiref.simple_server import make_server" + RUN.format("make_server")
WERKZEUG = "from werkzeug.serving import make_server" + RUN.format("make_server")


@pytest.mark.parametrize(
    ("package", "command", "program", "name"),
    [
        ("uvicorn", UVICORN, ASGI, "Model"),
        ("uvicorn", (*UVICORN, "--interface", "wsgi"), WSGI, "app"),
        ("gunicorn", GUNICORN, WSGI, "app"),
        ("gunicorn", (*GUNICORN, "--worker-class", "asgi"), ASGI, "Model"),
        ("wsgiref", ("app.py",), WSGI + WSGIREF, "app"),
        ("werkzeug", ("app.py",), WSGI + WERKZEUG, "app"),
    ],
    ids=["uvicorn", "uvicorn-wsgi", "gunicorn", "gunicorn-asgi", "wsgiref", "werkzeug"],
)
def test_a_request_is_named_by_its_method_and_the_application(tmp_path, package, command, program, name):
    pytest.importorskip(package)
    write_script(tmp_path / "app.py", program)
    with serving(tmp_path, command, ready="/", INFER_BENCHMARK="auto") as server:
        assert [server.request(path, "POST") for path in ("/a", "/b", "/fail")] == [(200, b"ab")] * 2 + [(500, b"ab")]
        ended = server.end()
    assert "pipeinstr: warning" not in ended.stderr
    rows = paths_of(ended.report, "calls", "errors", "yields")
    assert rows[f"POST {name}"] == (3, 1, 6)
    assert rows[f"POST {name} > {name}"][0] == 3


def assert_a_put_is_counted_as_500(folder, command, program):
    pytest.importorskip("prometheus_client")
    write_script(folder / "app.py", program)
    with serving(folder, command, ready="/", INFER_BENCHMARK="auto") as server:
        assert server.request("/", "PUT")[0] == 500
        metrics = Metrics(run_text(server.end().report._run))
    assert [key[2] for key in metrics if key[:2] == ("replies_total", "PUT app")] == ["500"]
    assert metrics["errors_total", "PUT app"] == 1


def test_a_wsgi_reply_that_fails_before_its_first_piece_is_a_500(tmp_path):
    program = """
def app(environ, start_response):
    start_response("200 OK", [])
    assert environ["REQUEST_METHOD"] == "GET"
    yield b"a"
"""
    assert_a_put_is_counted_as_500(tmp_path, ("app.py",), program + WSGIREF)


def test_an_asgi_application_that_returns_without_a_reply_is_a_500(tmp_path):
    pytest.importorskip("uvicorn")
    program = """
    async def app(scope, receive, send):
        if scope.get("method") == "GET":
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body"})
    """
    assert_a_put_is_counted_as_500(tmp_path, UVICORN, program)


def test_a_server_of_metrics_is_no_service(auto):
    pytest.importorskip("prometheus_client")
    program = """
        import http.client, pipeinstr, prometheus_client
        server, _ = prometheus_client.start_http_server(0, "127.0.0.1")
        connection = http.client.HTTPConnection("127.0.0.1", server.server_port)
        connection.request("GET", "/"); connection.getresponse().read()
        pipeinstr.benchmark.timeit_with_options(name="step")(lambda: 1)()
        """
    assert list(paths_of(auto(program), "calls")) == ["step"]
