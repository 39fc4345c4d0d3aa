"""Calls through urllib, requests and httpx, against a server on 127.0.0.1."""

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
    assert {(node.role, node.label) for node in nodes if "127.0.0.1" in node.name} == {(Role.REMOTE, None)}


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


def test_the_number_of_names_is_bounded(name):
    names = [name("GET", f"http://host{number}.test") for number in range(100)]
    assert (len(set(names)), names[-1]) == (33, "GET (other hosts)")
    assert name("GET", "http://host0.test") == "GET host0.test"
