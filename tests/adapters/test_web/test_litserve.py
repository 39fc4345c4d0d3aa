"""LitServe under auto. Its loops run here on a fake clock, and one real server shows that the parts fit."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest
from servers import serving
from support import paths_of, write_script

import pipeinstr

pytestmark = pytest.mark.skipif(find_spec("litserve") is None, reason="needs litserve")

APIS = """
    import fastapi, litserve

    class Plain(litserve.LitAPI):
        def setup(self, device):
            work(100)
        def decode_request(self, request):
            work(1)
            return request["x"]
        def predict(self, x):
            work(10)
            if x == "bad":
                raise ValueError(x)
            if x == "refused":
                raise fastapi.HTTPException(422)
            return x
        def encode_response(self, output, context):
            work(2)
            return {"y": output}

    class Stream(Plain):
        def predict(self, x):
            for _ in range(2):
                work(5)
                yield x
        def encode_response(self, outputs):
            for output in outputs:
                work(1)
                yield output

    class Async(litserve.LitAPI):
        async def decode_request(self, request):
            work(1)
            return request["x"]
        async def predict(self, x):
            work(10)
            return x
        async def encode_response(self, output):
            work(2)
            return output
    """

# Each request has been in the queue for 20 ms when the loop takes it.
LOOPS = """
    import contextlib, logging, queue, time
    from litserve.callbacks import CallbackRunner
    from litserve.loops import base, loops
    logging.disable()
    time.monotonic = lambda: time.perf_counter_ns() / 1e9

    class Requests:
        def __init__(self, inputs):
            self.inputs, self.unanswered, self.at_once = list(enumerate(inputs)), 0, 1
        def get(self, *_, **__):
            if self.unanswered >= self.at_once or (self.unanswered and not self.inputs):
                raise queue.Empty
            if not self.inputs:
                return base._SENTINEL_VALUE
            self.unanswered += 1
            uid, x = self.inputs.pop(0)
            return 0, uid, time.monotonic() - (60 if x == "late" else 0.02), {"x": x}
        get_nowait = get
        def send(self, message, consumer_id):
            uid, (data, status, kind, _) = message
            print(uid, status, data if status == "OK" else "")
            self.unanswered -= status != "OK" or kind.name == "REGULAR"

    def serve(api, inputs):
        requests = Requests(inputs)
        requests.at_once, api.request_timeout = api.max_batch_size, 30
        api.pre_setup()
        with contextlib.suppress(base._StopLoopError):
            loops.inference_worker(api, "cpu", 0, requests, requests, {}, CallbackRunner(), False)

    work(100_000)
    serve(Plain(api_path="/plain"), [1, "late", "bad", 2])
    serve(Plain(api_path="/strict"), ["refused"])
    serve(Plain(api_path="/batched", max_batch_size=4), range(6))
    serve(Stream(api_path="/stream", stream=True), [1, 2])
    serve(Stream(api_path="/both", stream=True, max_batch_size=2), [1, 2])
    serve(Async(api_path="/async", enable_async=True), [1, 2])
    """


@pytest.mark.slow
def test_every_loop_gives_its_requests_their_queue_and_their_batch(auto):
    report = auto(APIS, LOOPS, fake_time=True)
    paths = paths_of(report, "calls", "errors", "total_ms", "stage")

    def of(route):
        entry = f"POST /{route} in the worker"
        return {path.removeprefix(entry)[3:]: found for path, found in paths.items() if path.startswith(entry)}

    plain = of("plain")
    assert plain[""] == (4, 2, pytest.approx(2 * 33 + 60_000 + 31), None)
    assert plain["batch > Plain.decode_request"] == (3, 0, 3, "preprocessing")
    assert plain["batch > Plain.predict"] == (3, 1, 30, "inference")
    assert plain["batch > Plain.encode_response"] == (2, 0, 4, "postprocessing")
    assert (of("strict")[""][:2], of("strict")["batch > Plain.predict"][:2]) == ((1, 0), (1, 1))
    batched = of("batched")
    assert batched["queue"] == (6, 0, pytest.approx(120), None)
    assert batched["batch"][:3] == (6, 0, 4 * 22 + 2 * 16)
    assert batched["batch > Plain.predict"] == (6, 0, 60, "inference")
    assert (batched["batch > Plain.batch"][3], batched["batch > Plain.unbatch"][3]) == (
        "preprocessing",
        "postprocessing",
    )
    for route in ("stream", "both"):
        assert of(route)["batch > Stream.predict"] == (2, 0, 20, "inference")
        assert of(route)["batch > Stream.encode_response"] == (2, 0, 4, "postprocessing")
    assert of("async")[""][:3] == (2, 0, pytest.approx(66))
    assert of("async")["batch > Async.predict"] == (2, 0, 20, "inference")
    batches = [(record["calls"], record["items"]) for record in report.operations() if record["path"] == "batch"]
    assert sorted(batches) == [(1, 2), (2, 2), (2, 6), (6, 6)]


@pytest.mark.slow
@pytest.mark.subprocess
def test_a_real_server(tmp_path):
    main = """
        if __name__ == "__main__":
            apis = [Plain(max_batch_size=4, batch_timeout=0.01), Stream(api_path="/stream", stream=True)]
            server = litserve.LitServer(apis, accelerator="cpu")
            server.run(host="127.0.0.1", port=os.environ["PORT"], generate_client_file=False, log_level="error")
        """
    write_script(tmp_path / "app.py", "import os, time\ndef work(ms): time.sleep(ms / 1000)", APIS, main)
    with serving(tmp_path, ["app.py"], ready="/health", INFER_BENCHMARK="auto") as server:
        with ThreadPoolExecutor(4) as clients:
            replies = list(clients.map(lambda x: server.request("/predict", json={"x": x})[1], range(24)))
        assert server.request("/stream", json={"x": "a"}) == (200, b"aa")
        server.end(signal.SIGTERM)
    assert list(map(json.loads, replies)) == [{"y": x} for x in range(24)]
    report = pipeinstr.load(tmp_path / "out")
    calls = paths_of(report, "calls")
    assert [n for path, n in calls.items() if path.startswith("POST /predict >") and path.endswith("the worker")] == [
        24
    ]
    assert calls["POST /predict in the worker > batch > Plain.predict"] == 24
    assert calls["POST /stream in the worker > batch > Stream.predict"] == 1
    assert report.verdict.startswith("POST /predict in the worker: 24 requests")
    assert not [
        finding for finding in report.findings if finding["code"] == "untimed" and "/predict" in finding["text"]
    ]
    assert not [
        note for note in report.notes if "does not fit" in note or ("No inference" in note and "/predict" in note)
    ]
