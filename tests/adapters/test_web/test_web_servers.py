"""Real servers, with the real sampler and the kernel's view of a connection. Steps are far longer than any noise."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from servers import GUNICORN, UVICORN, serving
from support import write_script

pytest.importorskip("fastapi")
pytest.importorskip("gunicorn")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.subprocess,
    pytest.mark.skipif(sys.platform != "linux", reason="needs the native sampler and TCP_INFO"),
]


def under_load(folder, command, program):
    write_script(folder / "app.py", "import asyncio, time\ndef heavy():\n    time.sleep(0.08)", program)
    with serving(folder, command, ready="/ready", INFER_BENCHMARK="auto") as server, ThreadPoolExecutor(8) as pool:
        assert {status for status, _ in pool.map(server.request, ["/a"] * 24)} == {200}
        report = server.end().report
    return report, {finding["code"]: finding for finding in report.findings}


def test_the_step_that_blocks_the_loop_is_named_and_not_the_await(tmp_path):
    program = """
    import fastapi
    app = fastapi.FastAPI()
    app.get("/ready")(lambda: "")
    @app.get("/a")
    async def handler():
        await asyncio.sleep(0.001)
        heavy()
    """
    report, findings = under_load(tmp_path, UVICORN, program)
    assert findings["loop-blocked"]["text"].startswith("heavy (app.py:11) in GET /a holds the event loop")
    assert "heavy (app.py:11) holds the event loop" in report.verdict
    assert {"handler > heavy", "handler > await asyncio.sleep"} <= {row["name"] for row in report.breakdown()}


def test_a_worker_that_serves_one_at_a_time_is_saturated(tmp_path):
    program = """
    import flask
    app = flask.Flask(__name__)
    app.get("/ready")(lambda: "")
    @app.get("/a")
    def handler():
        heavy()
        return ""
    """
    report, findings = under_load(tmp_path, GUNICORN, program)
    assert "saturated" in findings
    assert "loop-blocked" not in findings
    assert "workers spend" not in report.verdict  # in their imports, as if they fed the request
    assert report.breakdown()[0]["name"] == "handler > heavy"


def test_sampling_goes_on_while_a_server_is_half_way_through_importing_multiprocessing(script):
    program = """
    import sys, time, types
    real = sys.modules.get("multiprocessing.process")
    sys.modules["multiprocessing.process"] = types.ModuleType("multiprocessing.process")
    time.sleep(0.4)
    sys.modules.update({"multiprocessing.process": real}) if real else sys.modules.pop("multiprocessing.process")
    """
    assert "could not" not in script(program, INFER_BENCHMARK="auto").stderr
