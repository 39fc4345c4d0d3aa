"""The openai client, against a server on 127.0.0.1."""

import pytest
from mock_server import PIECE_MS, PRELUDE, REPLY_MS
from support import paths_of

pytest.importorskip("openai")
pytestmark = pytest.mark.slow

CLIENTS = """
import asyncio, httpx2, inspect, openai
settings = {"base_url": f"http://{host}/v1", "api_key": "hidden-key"}
client, async_client = openai.OpenAI(**settings), openai.AsyncOpenAI(**settings)
chat = {"model": "m", "messages": [{"role": "user", "content": "hidden-prompt"}]}
"""
WHOLE, STREAMED = REPLY_MS + PIECE_MS, REPLY_MS + 5 * PIECE_MS
FIRST_TOKEN = pytest.approx(REPLY_MS + 2 * PIECE_MS, rel=0.01)  # the first piece holds no token
GAP = pytest.approx(PIECE_MS, rel=0.01)


def tokens(calls):
    return {"prompt tokens": 7 * calls, "new tokens": 3 * calls}


@pytest.fixture
def timed(auto, tmp_path):
    def run(program):
        report = auto(PRELUDE, CLIENTS, program, fake_time=True)
        assert not [path for path in (tmp_path / "out").rglob("*.*") if b"hidden-" in path.read_bytes()]
        assert set(paths_of(report, "stage").values()) == {"inference"}
        return report

    return run


def test_whole_replies(timed):
    program = """
        print(client.chat.completions.create(**chat), client.chat.completions.with_raw_response.create(**chat).parse())
        try: client.chat.completions.parse(**chat | {"model": "missing"})
        except openai.NotFoundError as error: print(error)
        for batch in (["a", "b", "c"], "one", [1, 2, 3, 4]):
            print(client.embeddings.create(model="m", input=batch))
        async def main():
            print(await asyncio.create_task(async_client.completions.create(model="m", prompt=["a", "b"])))
            print(await async_client.responses.create(model="m", input="a"))
            try: async_client.chat.completions.create()
            except TypeError as error: print(error)
        asyncio.run(main())
        print(inspect.iscoroutinefunction(async_client.embeddings.create))
        print(*inspect.signature(httpx2.Client.send).parameters)
        print(openai._httpx2.uses_default_send(client._client.send))
        """
    assert paths_of(timed(program), "calls", "errors", "items", "total_ms", "counters") == {
        "chat.completions.create": (2, 0, 2, 2 * WHOLE, tokens(2)),
        "chat.completions.parse": (1, 1, 1, WHOLE, {}),
        "completions.create": (1, 0, 2, WHOLE, tokens(1)),
        "embeddings.create": (3, 0, 5, 3 * WHOLE, {"prompt tokens": 21}),
        "responses.create": (1, 0, 1, WHOLE, tokens(1)),
    }


def test_retries_and_two_models(auto):
    program = """
        mock_server.sleep_on_the_fake_clock(work)
        import anyio; anyio.sleep = asyncio.sleep
        mock_server.failures.append(429)
        print(client.chat.completions.create(**chat), client.chat.completions.create(**chat | {"model": "small"}))
        async def main():
            mock_server.failures += 503, 503, 503
            try: await async_client.embeddings.create(model="m", input=["a", "b"])
            except openai.InternalServerError as error: print(error.status_code)
        asyncio.run(main())
        """
    report = auto(PRELUDE, CLIENTS, program, fake_time=True)
    rows = [(row["path"], row["calls"], row["errors"], row["items"], row["total_ms"]) for row in report.operations()]
    assert sorted(rows) == [
        ("chat.completions.create", 2, 1, 1, 2 * WHOLE),
        ("chat.completions.create (small)", 1, 0, 1, WHOLE),
        ("embeddings.create", 3, 3, 2, 3 * WHOLE),
        ("wait to retry", 1, 0, 0, 250),
        ("wait to retry", 2, 0, 0, 500),
    ]


def test_the_span_of_each_try_names_its_model(auto):
    pytest.importorskip("opentelemetry.sdk.trace")
    program = """
        from opentelemetry import trace
        from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
        class Printing(SpanProcessor):
            def on_end(self, span):
                print(*(span.attributes.get(f"gen_ai.{name}") for name in ("operation.name", "request.model")))
        trace.set_tracer_provider(TracerProvider()); trace.get_tracer_provider().add_span_processor(Printing())
        mock_server.sleep_on_the_fake_clock(work)
        mock_server.failures.append(429)
        client.chat.completions.create(**chat)
        list(client.chat.completions.create(**chat | {"model": "small"}, stream=True))
        client.embeddings.create(model="not a name", input="a")
        """
    report = auto(PRELUDE, CLIENTS, program, fake_time=True, compare=False, INFER_BENCHMARK_OTEL=1)
    assert report.stdout.splitlines() == ["chat m", "None None", "chat m", "chat small", "embeddings None"]


def test_a_raw_stream_has_its_tokens(timed):
    report = timed("print(list(client.chat.completions.with_raw_response.create(**chat, stream=True).parse()))")
    keys = ("calls", "yields", "first_item_p50_ms", "counters")
    assert paths_of(report, *keys) == {"chat.completions.create": (1, 3, FIRST_TOKEN, tokens(1))}


@pytest.mark.both_recorders
def test_streams(timed):
    program = """
        stream = client.chat.completions.create(**chat, stream=True)
        work(100)
        for chunk in stream:
            print(type(stream), chunk); work(100)
        with client.chat.completions.stream(**chat) as events:
            print(events.get_final_completion().choices[0].message.content)
        with client.completions.create(model="m", prompt="a", stream=True) as stream:
            print(next(stream), next(stream))
        print(next(iter(client.completions.create(model="m", prompt="a", stream=True))))
        client.completions.create(model="m", prompt="a", stream=True)
        print([event.type for event in client.responses.create(model="m", input="a", stream=True)])
        """
    keys = ("calls", "errors", "total_ms", "yields", "first_item_p50_ms", "item_gap_p50_ms", "counters")
    assert paths_of(timed(program), *keys) == {
        "chat.completions.create": (2, 0, 2 * STREAMED, 6, FIRST_TOKEN, GAP, tokens(2)),
        "completions.create": (3, 0, 3 * REPLY_MS + 3 * PIECE_MS, 1, FIRST_TOKEN, None, {}),
        "responses.create": (1, 0, STREAMED, 3, FIRST_TOKEN, GAP, tokens(1)),
    }


def test_async_streams(timed):
    program = """
        async def main():
            print([chunk async for chunk in await async_client.chat.completions.create(**chat, stream=True)])
            async with async_client.chat.completions.stream(**chat) as events:
                print((await events.get_final_completion()).choices[0].message.content)
            async with await async_client.completions.create(model="m", prompt="a", stream=True) as stream:
                print(await anext(stream))
            print(stream.response.is_closed, [chunk async for chunk in stream])
        asyncio.run(main())
        """
    report = timed(program)
    assert paths_of(report, "calls", "errors") == {"chat.completions.create": (2, 0), "completions.create": (1, 0)}
    assert paths_of(report, "total_ms", "yields", "counters")["chat.completions.create"] == (2 * STREAMED, 6, tokens(2))


@pytest.mark.parametrize(
    "call",
    [
        "client.chat.completions.create(**chat)",
        "for chunk in client.chat.completions.create(**chat, stream=True): pass",
        "stream = client.chat.completions.create(**chat, stream=True)\n    for chunk in stream: pass",
    ],
    ids=["whole", "streamed", "streamed-later"],
)
def test_a_loop_of_remote_calls(timed, call):
    report = timed(f"for prompt in 'abcd':\n    {call}")
    assert ": 4 passes, " in report.verdict
    assert "chat.completions.create (program.py:" in report.verdict
    assert "Work on the model" not in report.verdict
    assert [finding["code"] for finding in report.findings] == ["remote-wait"]
