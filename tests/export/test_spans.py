"""Timed calls as spans in the OpenTelemetry SDK's in-memory exporter."""

import asyncio
import contextvars
import json
import threading

import pytest
from requests_rig import serve
from support import Rig, write_script

from pipeinstr.instrument.sites import Options, Site
from pipeinstr.instrument.wrappers import timed_function
from pipeinstr.model.model_call import MODEL_CALL, ModelCall
from pipeinstr.model.roles import Role

trace = pytest.importorskip("opentelemetry.trace")
sdk = pytest.importorskip("opentelemetry.sdk.trace")
export = pytest.importorskip("opentelemetry.sdk.trace.export")
in_memory = pytest.importorskip("opentelemetry.sdk.trace.export.in_memory_span_exporter")

PROVIDER = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, export
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(export.SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
"""


class Traces:
    def __init__(self):
        self.provider, self.exporter = sdk.TracerProvider(shutdown_on_exit=False), in_memory.InMemorySpanExporter()
        self.provider.add_span_processor(export.SimpleSpanProcessor(self.exporter))
        self.own = self.provider.get_tracer("program").start_as_current_span

    @property
    def spans(self):
        return self.exporter.get_finished_spans()

    def rows(self):
        """The name, parent and stage of each of pipeinstr's spans, in the order of their ends."""
        names = {span.context.span_id: span.name for span in self.spans}
        return [
            (span.name, span.parent and names[span.parent.span_id], span.attributes["pipeinstr.stage"])
            for span in self.spans
            if span.instrumentation_scope.name == "pipeinstr"
        ]

    def failed(self):
        return [span.name for span in self.spans if not span.status.is_ok]


@pytest.fixture
def traces(monkeypatch):
    traces = Traces()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: traces.provider)
    return traces


@pytest.fixture
def bm(traces):
    return Rig(otel=True)


def test_calls_are_spans_under_the_programs_own_with_the_reports_stages(bm, traces):
    detect = bm.op("detect", 1, bm.op("forward", 5, bm.op("layer", 1), items=8))
    predict = bm.op("predict", 1, bm.op("pre", 2), detect, bm.op("post", 3))
    with traces.own("request"):
        predict()
    assert traces.rows() == [
        ("pre", "predict", "preprocessing"),
        ("layer", "forward", "inference"),
        ("forward", "detect", "inference"),
        ("detect", "predict", "other"),
        ("post", "predict", "postprocessing"),
        ("predict", "request", "other"),
    ]
    assert len({span.context.trace_id for span in traces.spans}) == 1
    attributes = traces.spans[2].attributes
    assert (attributes["pipeinstr.items"], attributes["code.file.path"][-10:]) == (8, "support.py")
    assert bm.summary()["End-to-End"] == 13


def test_the_programs_span_inside_a_call_is_the_nearer_parent_and_stays_current(bm, traces):
    @bm.named("predict")
    def predict(request):
        assert trace.get_current_span() is request
        with traces.own("inner"), bm.span("block", stage="inference"):
            bm.op("step")()

    with traces.own("request") as request:
        predict(request)
    assert [row[:2] for row in traces.rows()] == [("step", "block"), ("block", "inner"), ("predict", "request")]


def test_concurrent_coroutines_keep_to_their_own_traces(bm, traces):
    @bm.named("net", "inference")
    async def net():
        await asyncio.sleep(0)

    @bm.named("handle")
    async def handle():
        await asyncio.gather(net(), net())

    async def request(name):
        with traces.own(name):
            await handle()

    async def main():
        await asyncio.gather(request("a"), request("b"))

    asyncio.run(main())
    assert sorted(traces.rows()) == [("handle", name, "other") for name in "ab"] + 4 * [("net", "handle", "inference")]
    ids = [span.context.trace_id for span in traces.spans]
    assert [ids.count(trace_id) for trace_id in set(ids)] == [4, 4]


def test_a_bound_call_on_another_thread_is_a_child(bm, traces):
    with traces.own("request"), bm.span("predict"):
        thread = threading.Thread(target=bm.bind(bm.op("net", stage="inference")))
        thread.start()
        thread.join()
    assert traces.rows() == [("net", "predict", "inference"), ("predict", "request", "other")]


@pytest.mark.parametrize("ending", ["exhausted", "closed", "raises", "dropped"])
def test_a_generator_is_one_span(bm, traces, ending):
    def tokens():
        for _ in range(2):
            yield bm.op("net", stage="inference")()
        if ending == "raises":
            raise KeyError

    with traces.own("request"):
        steps = bm.watch_generator(tokens(), "tokens") if ending == "dropped" else bm.named("tokens")(tokens)()
        for _ in range(2):
            next(steps)
            bm.op("consumer", stage="postprocessing")()
        if ending in ("exhausted", "raises"):
            with pytest.raises(KeyError if ending == "raises" else StopIteration):
                next(steps)
        del steps
    for _ in range(2):  # a report notices that it is gone
        bm.report()
    each_step = [("net", "tokens", "inference"), ("consumer", "request", "postprocessing")]
    assert traces.rows() == [*each_step, *each_step, ("tokens", "request", "other")]
    assert traces.failed() == ["tokens"] * (ending == "raises")


def test_dropped_generators_do_not_pile_up(bm, traces):
    for _ in range(200):
        next(bm.watch_generator(iter([1, 2]), "tokens"))
    assert len(traces.spans) >= 180


def test_an_async_generator_is_one_span(bm, traces):
    @bm.named("tokens", "inference")
    async def tokens():
        for token in "ab":
            await asyncio.sleep(0)
            yield token

    async def main():
        with traces.own("request"):
            return [token async for token in tokens()]

    assert asyncio.run(main()) == ["a", "b"]
    assert traces.rows() == [("tokens", "request", "inference")]


def test_only_calls_that_raise_are_errors(bm, traces):
    @bm.named("coroutine")
    async def coroutine():
        raise KeyError("a secret")

    with bm.span("survives"):
        with pytest.raises(ZeroDivisionError), bm.span("block"):
            bm.op("function", 0, lambda: 1 / 0)()
        try:
            asyncio.run(coroutine())
        except KeyError:
            bm.op("in the handler")()
    assert traces.failed() == ["function", "block", "coroutine"]
    assert not any("secret" in span.to_json() for span in traces.spans)


def test_timed_calls_of_the_exporter_make_no_spans(bm, traces):
    traces.exporter.export = bm.named("POST /v1/traces")(traces.exporter.export)
    bm.op("predict")()
    assert [span.name for span in traces.spans] == ["predict"]


@pytest.mark.parametrize("method", ["start", "end"])
def test_a_fault_in_the_sdk_is_one_warning(bm, method, monkeypatch, capfd):
    monkeypatch.setattr(sdk.Span, method, None)
    double = bm.named("double")(lambda x: 2 * x)
    assert [double(1), double(2)] == [2, 4]
    assert capfd.readouterr().err.count("an OpenTelemetry span") == 1
    assert bm.paths("calls") == {"double": 2}


def test_with_the_switch_off_calls_are_not_watched(traces):
    bm = Rig()
    bm.op("predict")()
    assert (traces.spans, bm._recorder.watching, bm._recorder.after_stop) == ((), False, None)


def test_hooked_calls_of_an_unedited_program(auto, tmp_path):
    write_script(tmp_path / "model.py", "def prepare(x): return 1 / x\ndef run(x): return x")
    program = """
        with trace.get_tracer("program").start_as_current_span("request") as request:
            model.run(model.prepare(1))
            try:
                model.prepare(0)
            except ZeroDivisionError:
                pass
        for span in exporter.get_finished_spans()[:-1]:
            print(span.name, span.attributes["pipeinstr.stage"], span.parent == request.context, span.status.is_ok)
    """
    targets = "model:prepare=preprocessing,model:run=inference"
    early = "import model; model.prepare(1); import opentelemetry.trace; model.prepare(1)  # with no provider yet"
    report = auto(early, PROVIDER, program, compare=False, INFER_BENCHMARK_OTEL=1, INFER_BENCHMARK_TARGETS=targets)
    assert report.stdout.splitlines() == [
        "prepare preprocessing True True",
        "run inference True True",
        "prepare preprocessing True False",
    ]


def test_a_batch_is_no_child_of_the_request_that_once_started_its_task(bm, traces):
    def run_batch():
        with bm.batch([None]):
            bm.op("net", stage="inference")()

    with traces.own("request"):
        run_batch()
        inherited = contextvars.copy_context()
    inherited.run(run_batch)
    assert [parent for name, parent, _ in traces.rows() if name == "batch"] == ["request", None]


def test_a_request_joins_the_trace_that_its_framework_opens(auto):
    pytest.importorskip("fastapi")
    program = """
        from fastapi import FastAPI, Response
        from fastapi.testclient import TestClient

        app = FastAPI()

        @app.get("/items/{id}")
        def item(id: int):
            return Response(status_code=id)

        for status in (200, 503):
            exporter.clear()
            TestClient(app).get(f"/items/{status}")
            *spans, client = exporter.get_finished_spans()
            ours, server = [span for span in spans if span.name == "GET /items/{id}"]
            traces = {span.context.trace_id for span in spans}
            print(len(traces), ours.attributes["pipeinstr.stage"], ours.parent == server.context, ours.status.is_ok)
    """
    report = auto(PROVIDER, program, compare=False, INFER_BENCHMARK_OTEL=1)
    assert report.stdout.splitlines() == ["1 other True True", "1 other True False"]


def test_a_failed_span_has_its_exceptions_class_or_its_status(bm, traces):
    for failure in (lambda: 1 / 0, lambda: json.loads("secret")):
        with pytest.raises((ZeroDivisionError, ValueError)):
            bm.op("step", 1, failure)()
    serve(bm, 1, status=503)
    serve(bm, 1, status=429)
    kinds = [span.attributes.get("error.type") for span in traces.spans]
    assert kinds == ["ZeroDivisionError", "json.decoder.JSONDecodeError", "503", None]


def test_a_call_of_a_models_api_has_its_own_tokens(bm, traces):
    def create(call, tokens):
        bm._recorder.current_span().memo = {MODEL_CALL: call}
        bm._recorder.count("prompt tokens", 9)
        for _ in range(tokens):
            bm.count("new tokens")

    timed = timed_function(Site(bm._recorder, "", Options("create", role=Role.REMOTE)), create)
    timed(ModelCall("openai", "chat", None), 2)
    timed(ModelCall("openai", "embeddings", "small"), 0)
    bm.op("chat.completions.create", 1)()
    chat, embeddings, yours = (
        {key.removeprefix("gen_ai."): value for key, value in span.attributes.items() if key.startswith("gen_ai.")}
        for span in traces.spans
    )
    both = {"provider.name": "openai", "usage.input_tokens": 9}
    assert chat == both | {"operation.name": "chat", "usage.output_tokens": 2}
    assert embeddings == both | {"operation.name": "embeddings", "request.model": "small"}
    assert yours == {}


@pytest.mark.slow
def test_a_remote_call_that_was_refused_has_the_replys_status(auto):
    pytest.importorskip("httpx")
    program = """
        import httpx, threading
        from http.server import BaseHTTPRequestHandler, HTTPServer

        class Busy(BaseHTTPRequestHandler):
            def do_POST(self):
                self.send_error(429)

        server = HTTPServer(("127.0.0.1", 0), Busy)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        httpx.post(f"http://127.0.0.1:{server.server_port}/v1/messages", trust_env=False)
        print([span.attributes.get("error.type") for span in exporter.get_finished_spans()])
    """
    assert auto(PROVIDER, program, compare=False, INFER_BENCHMARK_OTEL=1).stdout.strip() == "['429']"
