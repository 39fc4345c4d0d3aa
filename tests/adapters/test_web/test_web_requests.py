"""Requests under `auto`, on a fake clock and without a server."""

import sys

import pytest
from support import paths_of

from pipeinstr.analysis.requests import arrival_of
from pipeinstr.instrument.web import wsgi
from pipeinstr.instrument.web.handlers import code_of_view
from pipeinstr.program.origins import origins_here
from pipeinstr.sampling.frames import frame_at

pytest.importorskip("fastapi")
pytest.importorskip("flask")
pytest.importorskip("django")

pytestmark = pytest.mark.slow

NET = """
@benchmark.timeit_with_options(stage="inference")
def net(): work(5)
"""
# A server's part: each piece of the request takes 2 ms to come, and each piece of the reply 1 ms to go.
ASGI = """
import asyncio, json
async def ask(path, method="GET", body=b"", headers=()):
    scope = {"type": "http", "method": method, "path": path, "query_string": b"token=secret", "scheme": "http",
             "headers": [(b"content-type", b"application/json"), (b"host", b"localhost"), *headers],
             "server": ("127.0.0.1", 80), "asgi": {"version": "3.0", "spec_version": "2.4"}}
    sent, messages = [], [{"type": "http.request", "body": body}]
    async def receive():
        if not messages:
            await asyncio.Event().wait()
        work(2)
        return messages.pop()
    async def send(message):
        work(message["type"] == "http.response.body")
        sent.append(message.get("status") or message.get("body", b"")[:60])
    try:
        await app(scope, receive, send)
    except ZeroDivisionError:
        sent.append("raised")
    print(sent)
def get(*args, **kwargs): asyncio.run(ask(*args, **kwargs))
"""
WSGI = """
import io, wsgiref.util
def get(path, method="GET", body=b"", **more):
    environ = {"PATH_INFO": path, "REQUEST_METHOD": method, "wsgi.input": io.BytesIO(body), "HTTP_HOST": "localhost",
               "CONTENT_LENGTH": str(len(body)), "CONTENT_TYPE": "application/json", **more}
    wsgiref.util.setup_testing_defaults(environ)
    reply = app(environ, lambda status, headers: print(status))
    for piece in reply:
        work(1)
        print(piece[:60])
    reply.close()
"""
FASTAPI = """
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, HTTPException
from fastapi.responses import StreamingResponse
app = FastAPI()
"""


def totals(report):
    return paths_of(report, "calls", "total_ms")


def first_chunk(report, route):
    record = paths_of(report)[route]
    return record["yields"], round(record["first_item_p50_ms"])


def routes(report, *keys):
    return {path: value for path, value in paths_of(report, *keys).items() if " > " not in path}


def test_the_steps_of_a_fastapi_request(auto, tmp_path):
    program = """
    import pydantic
    class Reply(pydantic.BaseModel):
        y: int
        @pydantic.field_serializer("y")
        def slowly(self, y): work(4); return y
    async def user(): work(3)
    @app.post("/items/{id}", response_model=Reply, dependencies=[Depends(user)])
    def predict(id: int, body: dict, later: BackgroundTasks):
        work(1); net(); later.add_task(work, 100)
        return {"y": id}
    for id in (8675309, 2):
        get(f"/items/{id}", "POST", b'{"word": "private"}')
    print(app.openapi())
    """
    report = auto(NET, ASGI, FASTAPI, program, fake_time=True)
    steps = {"read request": 2, "parse request": 3, "predict": 6, "predict > net": 5, "serialise": 4, "send": 1}
    found = {path.partition(" > ")[2]: ms for path, ms in paths_of(report, "total_ms").items()}
    waits = {"wait for a thread": 0, "serialise > wait for a thread": 0}
    assert found == {"": 32} | waits | {name: 2 * ms for name, ms in steps.items()}
    assert routes(report, "calls") == {"POST /items/{id}": 2}
    assert report.verdict.startswith("POST /items/{id}: 2 requests, 16 ms each (preprocessing 31%, inference 31%, post")
    saved = (tmp_path / "out" / "run.json").read_text()
    assert not [word for word in ("8675309", "secret", "private") if word in saved]


def test_a_function_that_a_handler_awaits_on_a_thread_has_a_row(auto):
    program = """
    from fastapi.concurrency import run_in_threadpool
    def job(ms): work(ms); net()
    @app.get("/a")
    async def handler():
        await run_in_threadpool(job, ms=1); await asyncio.to_thread(job, 2)
    get("/a")
    """
    found = totals(auto(NET, ASGI, FASTAPI, program, fake_time=True))
    assert (found["GET /a > handler > job"], found["GET /a > handler > job > net"]) == ((2, 13), (2, 10))


def test_routes_are_named_by_their_whole_template(auto):
    program = """
    from starlette.applications import Starlette
    from starlette.responses import PlainTextResponse
    from starlette.routing import Route
    inner, router = APIRouter(prefix="/inner"), APIRouter()
    @inner.get("/{name}")
    async def named(name: str): return name
    router.include_router(inner)
    app.include_router(router, prefix="/v1")
    app.include_router(router, prefix="/v2")
    def plain(request): work(3); return PlainTextResponse("")
    app.mount("/sub/{tenant}", Starlette(routes=[Route("/x/{y}", plain)]))
    app.mount("/files", PlainTextResponse("file"))
    for path in ("/v1/inner/a", "/v2/inner/b", "/v2/inner/c", "/sub/t/x/1", "/files/a", "/files/b", "/no", "/sub/t/no"):
        get(path)
    get("/v1/inner/a", "BREW")
    """
    report = auto(ASGI, FASTAPI, program, fake_time=True)
    assert routes(report, "calls") == {
        "GET /v1/inner/{name}": 1,
        "GET /v2/inner/{name}": 2,
        "GET /sub/{tenant}/x/{y}": 1,
        "GET /files/{path}": 2,
        "(unmatched)": 3,
    }
    assert totals(report)["GET /sub/{tenant}/x/{y} > plain"] == (1, 3)


@pytest.mark.both_recorders
def test_what_middleware_times_goes_with_its_route_and_a_decorated_handler_is_one_child(auto):
    program = """
    @benchmark.timeit
    def check(): work(2); benchmark.count("checks", 1)
    @app.middleware("http")
    async def guard(request, call_next):
        with benchmark.span("guard"):
            check()
            return await call_next(request)
    @app.get("/a")
    @benchmark.timeit_with_options("mine")
    async def handler(): net()
    get("/a"); get("/a"); get("/a")
    """
    report = auto(NET, ASGI, FASTAPI, program, fake_time=True, INFER_BENCHMARK_WARMUP=1)
    found = totals(report)
    assert routes(report, "calls") == {"GET /a": 2}
    assert found["GET /a > guard > check"] == (2, 4)
    assert found["GET /a > guard > mine > net"] == (2, 10)
    assert paths_of(report, "counters")["GET /a > guard > check"] == {"checks": 2}
    assert not [path for path in found if "handler" in path]


def test_only_a_5xx_reply_or_an_exception_is_an_error(auto):
    program = """
    @app.get("/status/{code}")
    async def status(code: int):
        raise HTTPException(code) if code else ZeroDivisionError
    for code in (404, 503, 0, "x"): get(f"/status/{code}")
    """
    report = auto(ASGI, FASTAPI, program, fake_time=True)
    assert routes(report, "calls", "errors") == {"GET /status/{code}": (4, 2)}
    assert [f["text"][:18] for f in report.findings if f["code"] == "errors"] == ["2 of 4 requests to"]


@pytest.mark.both_recorders
def test_an_exception_that_becomes_a_reply_is_no_error_of_the_calls_that_it_leaves(auto):
    program = """
    from fastapi.responses import Response
    app.exception_handler(KeyError)(lambda request, error: Response(status_code=400))
    @app.middleware("http")
    async def guard(request, call_next):
        with benchmark.span("guard"): return await call_next(request)
    def user(code: int):
        if code == 401: raise HTTPException(code)
    @benchmark.timeit
    def look_up(code): raise HTTPException(code) if code > 200 else KeyError
    @app.get("/{code}", dependencies=[Depends(user)])
    def status(code: int):
        try: look_up(code)
        except KeyError:
            if code != 200: raise
    for code in (302, 401, 404, 429, 0, 200, 503): get(f"/{code}")
    """
    rows = paths_of(auto(ASGI, FASTAPI, program, fake_time=True), "errors")
    failed = {path.rpartition(" > ")[2]: errors for path, errors in rows.items() if errors}
    assert failed == {"GET /{code}": 1, "status": 1, "look_up": 2}  # the handler caught one


@pytest.mark.parametrize(
    "handler",
    [
        "async def tokens():\n for _ in range(3): net(); yield 'x'",
        "def tokens():\n for _ in range(3): net(); yield 'x'",
        "async def reply():\n async def tokens():\n  for _ in range(3): net(); yield 'x'\n"
        " return StreamingResponse(tokens())",
    ],
)
def test_a_streamed_reply_runs_to_its_last_byte(auto, handler):
    program = f"@app.get('/s', response_class=StreamingResponse, dependencies=[Depends(lambda: work(7))])\n{handler}"
    report = auto(NET, ASGI, FASTAPI, program, "get('/s')", fake_time=True)
    assert totals(report)["GET /s"] == (1, 7 + 3 * 6 + 1)
    assert totals(report)["GET /s > tokens > net"] == (3, 15)
    assert first_chunk(report, "GET /s") == (3, 12)


BLOCKING = """
@app.get("/block")
async def block(): work(70)
@app.get("/ping")
async def ping(): await asyncio.sleep(0)
async def at_once(*paths): await asyncio.gather(*map(ask, paths))
get("/ping")
"""


def codes(report):
    return {f["code"]: f["text"] for f in report.findings}


def test_requests_that_wait_for_a_blocked_loop(auto):
    program = "for _ in range(2): asyncio.run(at_once('/ping', *['/block'] * 8))"
    report = auto(ASGI, FASTAPI, BLOCKING, program, fake_time=True)
    assert codes(report).keys() == {"loop-blocked", "saturated"}
    assert "GET /block holds the event loop for 71 ms at a time" in codes(report)["loop-blocked"]
    assert "at least 320 ms on average, not the 71 ms shown" in codes(report)["saturated"]
    assert "/ping" not in "".join(codes(report).values())
    assert "holds the event loop for 71 ms" in report.verdict


@pytest.mark.parametrize("where", ["dependency", "middleware"])
def test_a_blocked_loop_is_seen_in_the_tasks_that_middleware_starts(auto, where):
    program = f"""
    async def dependency(): work(70 * {where == "dependency"})
    @app.get("/a", dependencies=[Depends(dependency)])
    async def handler(): pass
    @app.middleware("http")
    async def inner(request, call_next):
        work(70 * {where == "middleware"})
        return await call_next(request)
    @app.middleware("http")
    async def outer(request, call_next): return await call_next(request)
    async def main(): await asyncio.gather(*[ask("/a") for _ in range(4)])
    asyncio.run(main())
    """
    found = codes(auto(ASGI, FASTAPI, program, fake_time=True))
    assert "GET /a holds the event loop for 70 ms at a time" in found["loop-blocked"]


def test_a_few_cold_requests_do_not_count_as_blocking(auto):
    program = """
    asyncio.run(at_once("/block", "/block", "/ping"))
    work = lambda ms, work=work: work(min(ms, 1))
    for _ in range(20): get("/block")
    """
    report = auto(ASGI, FASTAPI, BLOCKING, program, fake_time=True)
    assert "event loop" not in report.verdict + "".join(codes(report).values())


def test_a_blocked_loop_that_nobody_waits_for_is_no_finding(auto):
    program = """
    async def in_turn():
        for _ in range(10): await ask("/block")
    asyncio.run(in_turn())
    """
    assert not codes(auto(ASGI, FASTAPI, BLOCKING, program, fake_time=True))


def test_each_route_has_its_own_concurrency(auto):
    program = "asyncio.run(at_once(*['/ping'] * 17)); get('/block'); get('/block')"
    report = auto(ASGI, FASTAPI, BLOCKING, program, fake_time=True)
    peaks = {pipeline.name: pipeline.peak_concurrency for pipeline in report._overview.pipelines}
    assert peaks == {"GET /ping": 17, "GET /block": 1}


def test_a_full_thread_pool(auto):
    program = """
    import anyio.to_thread
    @app.get("/slow")
    def slow():
        arrived.wait(); work(10)
    async def main():
        limiter = anyio.to_thread.current_default_thread_limiter()
        limiter.total_tokens = 1
        tasks = []
        for number in range(6):
            tasks.append(asyncio.create_task(ask("/slow")))
            while limiter.borrowed_tokens + limiter.statistics().tasks_waiting <= number:
                await asyncio.sleep(0)
        arrived.set()
        await asyncio.gather(*tasks)
    arrived = threading.Event()
    asyncio.run(main())
    """
    assert codes(auto(ASGI, FASTAPI, program, fake_time=True))["saturated"].startswith("The thread pool was full")


def test_a_cancelled_request_ends_and_is_no_error(auto):
    program = """
    @app.get("/hang")
    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            print("cleaned up")
    async def main():
        task = asyncio.create_task(ask("/hang"))
        await asyncio.sleep(0); work(9); task.cancel()
        print(await asyncio.gather(task, return_exceptions=True))
    asyncio.run(main())
    import sys
    assert not getattr(sys.modules.get("pipeinstr.instrument.web.event_loop"), "awaiting", None)
    """
    report = auto(ASGI, FASTAPI, program, fake_time=True)
    assert routes(report, "calls", "errors", "total_ms") == {"GET /hang": (1, 0, 9)}
    assert paths_of(report, "errors")["GET /hang > hang"] == 0


def test_flask(auto):
    program = """
    import flask, flask.views
    app = flask.Flask(__name__)
    @app.before_request
    def before(): work(2)
    @app.post("/items/<int:id>")
    def predict(id):
        net()
        return {"got": flask.request.get_json(), "share": 1 / id}
    @app.get("/stream")
    def stream():
        def tokens():
            for _ in range(3): net(); yield flask.request.path
        return flask.Response(flask.stream_with_context(tokens()))
    class Page(flask.views.MethodView):
        def get(self): work(3); return "page"
    app.add_url_rule("/page", view_func=Page.as_view("page"))
    get("/items/1", "POST", b"[1]"); get("/items/0", "POST", b"[1]"); get("/stream"); get("/page"); get("/no")
    print(app.test_client().get("/page").status)
    """
    report = auto(NET, WSGI, program, fake_time=True)
    assert routes(report, "calls", "errors", "total_ms") == {
        "POST /items/<int:id>": (2, 1, 16),
        "GET /stream": (1, 0, 20),
        "GET /page": (2, 0, 11),
        "(unmatched)": (1, 0, 3),
    }
    steps = [path.partition(" > ")[2] for path in totals(report) if path.startswith("POST")]
    assert steps == ["", "predict", "predict > net", "predict > read request", "serialise", "send"]
    assert totals(report)["GET /page > Page.get"] == (2, 6)
    assert totals(report)["GET /stream > tokens > net"] == (3, 15)
    assert first_chunk(report, "GET /stream") == (3, 7)


def test_flasks_abort_is_an_error_only_with_a_5xx_status(auto):
    program = """
    import flask
    app = flask.Flask(__name__)
    @app.get("/<int:code>")
    def status(code): flask.abort(code)
    get("/404"); get("/429"); get("/503")
    """
    assert paths_of(auto(WSGI, program, fake_time=True), "calls", "errors")["GET /<int:code> > status"] == (3, 1)


DJANGO = """
from django.conf import settings
settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"], SECRET_KEY="x")
from django.http import HttpResponse, JsonResponse, StreamingHttpResponse
from django.urls import include, path
from django.views import View
def predict(request, id):
    net()
    return JsonResponse({"size": len(request.body), "share": 1 / id})
class Page(View):
    async def get(self, request): work(3); return HttpResponse("page")
def stream(request):
    def tokens():
        for _ in range(3): net(); yield "x"
    return StreamingHttpResponse(tokens())
urlpatterns = [path("v1/", include([path("items/<int:id>", predict)])), path("page", Page.as_view()), path("s", stream)]
"""


@pytest.mark.parametrize("gateway", ["wsgi", "asgi"])
def test_django(auto, gateway):
    program = f"""
    from django.core.{gateway} import get_{gateway}_application
    app = get_{gateway}_application()
    get("/v1/items/1", "POST", b"[1]"); get("/v1/items/0", "POST", b"[1]"); get("/page"); get("/s"); get("/no")
    """
    report = auto(NET, {"wsgi": WSGI, "asgi": ASGI}[gateway], DJANGO, program, fake_time=True)
    assert routes(report, "calls", "errors") == {
        "POST /v1/items/<int:id>": (2, 1),
        "GET /page": (1, 0),
        "GET /s": (1, 0),
        "(unmatched)": (1, 0),
    }
    found, route = totals(report), "POST /v1/items/<int:id>"
    assert found[route] == (2, {"wsgi": 12, "asgi": 16}[gateway])
    assert found[f"{route} > predict > net"] == (2, 10)
    assert {f"{route} > predict > read request", f"{route} > predict > serialise"} <= found.keys()
    assert found["GET /page > Page.get"] == (1, 3)
    assert found["GET /s > tokens > net"] == (3, 15)


def test_a_warm_up_before_serving_is_set_up(auto):
    program = """
    @app.get("/a")
    async def handler(): work(1)
    for _ in range(3): net()
    work(1); get("/a")
    """
    assert auto(NET, ASGI, FASTAPI, program, fake_time=True).verdict.startswith("GET /a: 1 request, 2 ms")


def test_a_fastapi_route_stays_the_programs_to_change_and_its_errors_name_its_file(auto):
    program = """
    import fastapi.exceptions
    @app.get("/a")
    async def handler() -> int: return "no number"
    try: get("/a")
    except fastapi.exceptions.ResponseValidationError as error: print("wrappers.py" in str(error))
    async def other(): return 7
    app.routes[-1].dependant.call = other
    get("/a")
    """
    assert routes(auto(ASGI, FASTAPI, program, fake_time=True), "calls", "errors") == {"GET /a": (2, 1)}


@pytest.mark.parametrize("body", ["[b'a', b'b']", "iter([b'a', b'b'])"])
def test_a_wsgi_reply_iterates_as_the_applications_own_does(auto, body):
    program = f"""
    from flask import Flask
    app = Flask(__name__)
    app.wsgi_app = lambda environ, start_response: {body}
    reply = app({{}}, None)
    print(hasattr(reply, "__len__") and len(reply), hasattr(reply, "__next__") and next(reply))
    pieces = iter(reply)
    print(next(pieces), list(pieces), list(reply))
    """
    assert routes(auto(program, fake_time=True), "calls") == {"(unmatched)": 1}


def test_the_sampler_knows_the_frames_that_run_a_wsgi_request():
    codes = (wsgi._WsgiRequest.serve.__code__, wsgi._Reply._timed.__code__)
    assert all(origins_here().is_timing(frame_at(code, 0)) for code in codes)


def test_a_function_under_the_rest_frameworks_api_view_keeps_its_name():
    def classify(): ...
    def handler():
        return classify()

    def view(): ...

    handler.__module__, view.cls = "rest_framework.decorators", type("classify", (), {"get": handler})
    assert code_of_view(view, "GET") is classify


def test_a_view_that_is_an_object_is_called_as_it_asks(auto):
    program = """
    from asgiref.sync import markcoroutinefunction
    from django.core.wsgi import get_wsgi_application
    class Classifier:
        cls, actions = "cat", ["look"]
        async def answer(self): net(); return HttpResponse("cat")
        def __call__(self, request): return self.answer()
    urlpatterns.append(path("c", markcoroutinefunction(Classifier())))
    app = get_wsgi_application()
    get("/c")
    """
    assert totals(auto(NET, WSGI, DJANGO, program, fake_time=True))["GET /c > net"] == (1, 5)


# As uvicorn's `receive`, on a connection whose request came `waited` ms ago.
WAITED = """
import asyncio, struct
class Connection:
    def __init__(self, waited): self.transport, self.waited = self, waited
    def get_extra_info(self, name): return self
    def getsockopt(self, *_): return bytes(52) + struct.pack("=I", self.waited)
    async def receive(self): pass
async def send(message): pass
@app.get("/")
async def handler(): work(20)
async def serve(waits):
    for waited in waits:
        work(200)
        scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}
        await app(scope, Connection(waited).receive, send)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says when a socket last received data")
@pytest.mark.parametrize(("waited", "is_seen"), [(150, True), (6, False)])
def test_a_few_long_waits_are_in_the_latencies_and_show_a_loop_that_no_request_held(auto, waited, is_seen):
    program = f"asyncio.run(serve(([0] * 7 + [{waited}]) * 6))"
    report = auto(FASTAPI, WAITED, program, fake_time=True)
    arrival = arrival_of(report._overview.pipelines[0])
    assert (arrival.is_saturated, arrival.is_stalled) == (False, is_seen)
    assert report._overview.pipelines[0].entry.latencies.high == (20 + waited) * 10**6
    assert ("found the event loop busy" in report.verdict) == is_seen
