"""Calls through the HTTP clients, against a server on 127.0.0.1."""

import re

import pytest
from mock_server import PIECE_MS, PRELUDE, REPLY_MS
from support import paths_of

from pipeinstr.adapters.http import request_names
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import descend

WHOLE, STREAMED = REPLY_MS + PIECE_MS, REPLY_MS + 5 * PIECE_MS
ADDRESSES = """
url = f"http://{host}/hidden-path/chat/completions?key=hidden-query"
with_password = url.replace("//", "//hidden-user:hidden-password@")
headers, body, streaming = {"X-Key": "hidden-header"}, b'{"text": "hidden-body"}', b'{"stream": true}'
"""


@pytest.fixture
def timed(auto, tmp_path):
    """Runs a program, and gives each row's calls, errors and time. No output may hold what the program hides."""

    def run(*program, misfits=False, **options):
        report = auto(PRELUDE, ADDRESSES, *program, fake_time=True, misfits=misfits, **options)
        files = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
        assert not [path for path in files if b"hidden-" in path.read_bytes()]
        run.report = report
        rows = paths_of(report, "calls", "errors", "total_ms", loading=True)
        return {re.sub(r":\d+", "", path): row for path, row in rows.items()}

    return run


@pytest.mark.both_recorders
def test_urllib(timed):
    program = """
        from urllib.request import Request, urlopen
        print(urlopen(Request(url, body, headers)).read())
        with urlopen(url, streaming) as response:
            for line in response:
                print(type(response), line); work(100)
        print(urlopen(f"http://{host}/moved").read(), urlopen("data:,local").read())
        try: urlopen(Request(url, b'{"model": "missing"}', method="POST"))
        except OSError as error: print(error)
        """
    assert timed(program) == {
        "POST 127.0.0.1": (3, 1, WHOLE + STREAMED + REPLY_MS),
        "GET 127.0.0.1": (1, 0, REPLY_MS + WHOLE),
    }
    nodes = descend([tree for shard in timed.report._run.shards for tree in shard.trees.values()])
    labels = {(node.name.split()[0], node.label) for node in nodes if node.role is Role.REMOTE}
    assert labels == {("POST", "inference"), ("GET", None)}


def test_requests(timed):
    pytest.importorskip("requests")
    program = """
        import pickle, requests
        response = requests.post(with_password, body, headers=headers)
        print(pickle.loads(pickle.dumps(response)).json())
        session = requests.Session()
        for line in session.post(url, streaming, stream=True).iter_lines(chunk_size=1):
            print(line); work(100)
        with session.post(url, streaming, stream=True) as response:
            print(response.raw.read(4))
        print(session.send(requests.Request("get", f"http://{host}/moved").prepare()).history)
        try: requests.get("hidden-no-scheme")
        except ValueError as error: print(error)
        """
    assert timed(program) == {"POST 127.0.0.1": (3, 0, 2 * WHOLE + STREAMED), "GET 127.0.0.1": (1, 0, REPLY_MS + WHOLE)}


@pytest.mark.parametrize("package", ["httpx", "httpx2"])
def test_httpx(timed, package):
    pytest.importorskip(package)
    program = """
        import asyncio
        client = httpx.Client(follow_redirects=True)
        print(client.post(with_password, content=body, headers=headers).json())
        with client.stream("POST", url, content=streaming) as response:
            for line in response.iter_lines():
                print(line); work(100)
        print(client.get(f"http://{host}/moved").history)
        async def main():
            async with httpx.AsyncClient() as client:
                print((await client.put(url, content=body)).json())
                async with client.stream("PUT", url, content=streaming) as response:
                    print([line async for line in response.aiter_lines()])
        asyncio.run(main())
        """
    assert timed(f"import {package} as httpx", program) == {
        "POST 127.0.0.1": (2, 0, WHOLE + STREAMED),
        "PUT 127.0.0.1": (2, 0, WHOLE + STREAMED),
        "GET 127.0.0.1": (1, 0, REPLY_MS + WHOLE),
    }


def test_urllib3(timed):
    pytest.importorskip("urllib3")
    program = """
        import urllib3
        print(urllib3.request("PUT", url, body=body, headers=headers).json())
        pool = urllib3.connection_from_url(url)
        for line in pool.urlopen("POST", "/hidden-path/chat/completions", streaming, preload_content=False).stream(1):
            work(1)
        print(urllib3.request("GET", f"http://{host}/moved").status)
        """
    assert timed(program) == {
        "PUT 127.0.0.1": (1, 0, WHOLE),
        "POST 127.0.0.1": (1, 0, STREAMED),
        "GET 127.0.0.1": (1, 0, REPLY_MS + WHOLE),
    }


def test_aiohttp(timed):
    pytest.importorskip("aiohttp")
    program = """
        import aiohttp, asyncio
        async def main():
            async with aiohttp.ClientSession(f"http://{host}", headers=headers) as session:
                async with session.put("/hidden-path", data=body) as response:
                    print(await response.json())
                async with session.post("/v1/chat/completions", data=streaming) as response:
                    print([line async for line in response.content])
                async with session.get("/moved") as response:
                    print(len(response.history))
                mock_server.failures += 503, 429
                print((await session.put("/")).status)
                try: await session.put("/", raise_for_status=True)
                except aiohttp.ClientResponseError as error: print(error.status)
                task = asyncio.create_task(session.get("/")); await asyncio.sleep(0); task.cancel()
                print(await asyncio.gather(task, return_exceptions=True))
        asyncio.run(main())
        """
    rows = {path: row[:2] for path, row in timed(program).items()}
    assert rows == {"PUT 127.0.0.1": (3, 2), "POST 127.0.0.1": (1, 0), "GET 127.0.0.1": (2, 1)}
    by_method = {path.split()[0]: row for path, row in paths_of(timed.report, "yields", "counters").items()}
    assert by_method["PUT"] == (None, {"replies of 503": 1, "replies of 429": 1})
    assert by_method["POST"] == (3, {"prompt tokens": 7, "new tokens": 3})


@pytest.mark.both_recorders
@pytest.mark.parametrize(
    ("package", "read"),
    [
        ("urllib.request", "list(urllib.request.urlopen(address, streaming))"),
        ("requests", "list(requests.post(address, streaming, stream=True).iter_lines(chunk_size=1))"),
        ("httpx", "with httpx.stream('POST', address, content=streaming) as reply: list(reply.iter_lines())"),
    ],
)
def test_a_stream_has_a_first_chunk_and_skips_the_empty_ones(timed, package, read):
    pytest.importorskip(package)
    program = f"""
        import {package}
        for address in (url, f"http://{{host}}/api/chat"):
            {read}
        """
    timed(program)
    [row] = paths_of(timed.report, "stage", "yields", "first_item_p50_ms", "counters").values()
    first = pytest.approx(REPLY_MS + 2 * PIECE_MS, rel=0.01)
    assert row == ("inference", 6, first, {"prompt tokens": 14, "new tokens": 6})


def test_chunks_that_come_with_the_headers_count(auto):
    program = """
        import socket, threading, urllib.request
        server = socket.create_server(("127.0.0.1", 0))
        def answer():
            connection, _ = server.accept()
            with connection:
                connection.recv(4096)
                head = b"HTTP/1.1 200 OK\\r\\nContent-Type: text/event-stream\\r\\nContent-Length: 18\\r\\n\\r\\n"
                connection.sendall(head + b"data: a\\n\\ndata: b\\n\\n")
        threading.Thread(target=answer).start()
        print(urllib.request.urlopen(f"http://127.0.0.1:{server.getsockname()[1]}").read())
        """
    assert list(paths_of(auto(program, no_proxy="127.0.0.1"), "calls", "yields").values()) == [(1, 2)]


def codes(report):
    return {finding["code"] for finding in report.findings}


def test_failed_replies_are_errors_and_no_retries(timed):
    pytest.importorskip("requests")
    program = """
        import requests
        mock_server.failures += 503, 500, 429, 503, 404
        for _ in range(5):
            print(requests.post(url).status_code)
        """
    assert timed(program) == {"POST 127.0.0.1": (5, 4, 5 * WHOLE)}
    assert codes(timed.report) == {"errors"}


@pytest.mark.both_recorders
def test_each_try_is_a_call_and_each_sleep_a_row(timed):
    pytest.importorskip("requests")
    program = """
        import requests, urllib3
        mock_server.sleep_on_the_fake_clock(work)
        class Retry(urllib3.Retry):
            def get_backoff_time(self): return 0.5
        session = requests.Session()
        session.mount("http://", requests.adapters.HTTPAdapter(max_retries=Retry(2, status_forcelist=[429, 503])))
        for failures in ([429], [], [429, 503], [503] * 3):
            mock_server.failures += failures
            try: print(session.get(url).status_code)
            except requests.RequestException as error: print(type(error))
        """
    assert timed(program) == {"GET 127.0.0.1": (9, 6, 9 * WHOLE), "wait to retry": (5, 0, 2500)}
    assert list(paths_of(timed.report, "counters").values()) == [{"replies of 429": 2, "replies of 503": 4}, {}]
    passes = [row["ms"] for row in timed.report.breakdown() if row["name"] == "wait to retry"]
    assert passes == [2500 / 4]  # a try is no pass of the loop
    assert codes(timed.report) == {"retries", "errors"}


def test_a_single_call_that_is_retried_is_one_iteration(timed):
    pytest.importorskip("urllib3")
    program = """
        import urllib3
        mock_server.sleep_on_the_fake_clock(work)
        class Retry(urllib3.Retry):
            def get_backoff_time(self): return 0.5
        mock_server.failures.append(503)
        urllib3.request("GET", url, retries=Retry(status_forcelist=[503]))
        """
    timed(program)
    assert [row["ms"] for row in timed.report.breakdown()][:2] == [500, 2 * WHOLE]
    assert "retries" in codes(timed.report)


def test_a_retry_loop_of_the_programs_own(timed):
    program = """
        from urllib.request import urlopen
        for _ in range(3):
            mock_server.failures.append(429)
            while True:
                try: urlopen(url, body).read(); break
                except OSError: work(500)
        """
    assert timed(program, INFER_BENCHMARK_SAMPLING=0)["POST 127.0.0.1"][:2] == (6, 3)
    assert codes(timed.report) >= {"retries"} and "remote-wait" not in codes(timed.report)


def test_a_loop_that_pauses_after_every_reply_makes_no_retries(timed):
    program = """
        from urllib.request import urlopen
        for number in range(12):
            if number % 4 == 2: mock_server.failures.append(503)
            try: urlopen(url, body).read()
            except OSError: pass
            work(500)
        """
    assert timed(program, INFER_BENCHMARK_SAMPLING=0)["POST 127.0.0.1"][:2] == (12, 3)
    assert "retries" not in codes(timed.report)


@pytest.mark.slow
def test_the_samples_of_a_remote_call_take_no_time_from_the_lines_beside_it(auto):
    program = """
        import pipeinstr, socket, threading, time, urllib.request
        server = socket.create_server(("127.0.0.1", 0))
        def answer():
            while True:
                with server.accept()[0] as connection:
                    connection.recv(4096); time.sleep(0.1); connection.sendall(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
        threading.Thread(target=answer, daemon=True).start()
        @pipeinstr.benchmark.timeit
        def handle():
            urllib.request.urlopen(f"http://127.0.0.1:{server.getsockname()[1]}").close()
            time.sleep(0.05)
        for _ in range(6):
            handle()
        """
    rows = {row["name"]: row["ms"] for row in auto(program, compare=False, no_proxy="127.0.0.1").breakdown()}
    assert rows["handle > time.sleep"] > 35


def test_a_download_is_part_of_loading(timed):
    pytest.importorskip("joblib")
    program = """
        import joblib
        from urllib.request import urlopen
        class Remote:
            def __reduce__(self): return urlopen, (url,)
        joblib.dump(Remote(), "remote.joblib"); joblib.load("remote.joblib").close()
        """
    assert timed(program) == {"joblib.load": (1, 0, REPLY_MS)}


def test_a_download_from_the_hub_is_loading(timed):
    pytest.importorskip("huggingface_hub")
    program = """
        import contextlib
        from huggingface_hub import hf_hub_download
        with contextlib.suppress(Exception):  # the server is no hub
            hf_hub_download("a/model", "model.onnx", endpoint=f"http://{host}", cache_dir="cache", token=False)
        """
    assert list(timed(program)) == ["hf_hub_download"]


def test_a_request_is_never_repeated(timed):
    program = "from urllib.request import urlopen; urlopen(url, body).read()"
    assert timed(program, INFER_BENCHMARK_ITERS=3) == {"POST 127.0.0.1": (1, 0, WHOLE)}
    assert any("did not repeat POST" in note for note in timed.report.notes)


def test_a_misfit_note_quotes_no_error(timed):
    program = """
        from urllib.request import Request, urlopen
        class Odd(Request):
            def get_method(self):
                if sys._getframe(1).f_code.co_filename.endswith("urllib.py"): raise LookupError(self.full_url)
                return "GET"
        print(urlopen(Odd(url)).read())
        """
    assert timed(program, misfits=True) == {}


@pytest.fixture
def name(monkeypatch):
    monkeypatch.setattr(request_names, "_names", set())
    return lambda *request: (request_names.describe_request(*request) or [None])[0]


def test_names(name):
    assert name("post", "https://user:word@Example.test:443/path?query#part") == "POST example.test"
    assert name("GET", "http://[::1]:8000/") == "GET [::1]:8000"
    assert name("anything else", "http://example.test") == "HTTP example.test"
    assert {name("GET", url) for url in ("file:///a", "http://user:pass/word@example.test", "http://", "")} == {None}


def test_which_paths_are_a_models(name):
    def stages(method, *paths):
        return {request_names.describe_request(method, f"http://example.test{path}").stage for path in paths}

    models = ("/v1/messages?beta=true", "/api/chat", "/v1/models/m:generateContent", "/v2/models/m/infer/")
    assert stages("POST", *models, "/openai/v1/chat/completions", "/model/a%2Fb/converse") == {"inference"}
    assert stages("POST", "/", "/channels/1/messages", "/search?q=/infer", "/embeddings/1") == {None}
    assert stages("GET", *models) == {None}


def test_names_of_grpc_targets(name):
    assert request_names.describe_rpc("dns:///host:1", "/a.B/ModelInfer") == ("gRPC host:1", 0, "inference", None)
    assert request_names.describe_rpc("unix:name", "/a.B/Find") == ("gRPC (other hosts)", 0, None, None)


def test_the_number_of_names_is_bounded(name):
    names = [name("GET", f"http://host{number}.test") for number in range(100)]
    assert (len(set(names)), names[-1]) == (33, "GET (other hosts)")
    assert name("GET", "http://host0.test") == "GET host0.test"
