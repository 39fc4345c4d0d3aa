"""gRPC's servers and clients, in one program that talks to itself on 127.0.0.1."""

import re
import signal
import sys

import pytest
from support import paths_of

from pipeinstr.model.run import MEASURED

pytest.importorskip("grpc")
pytestmark = pytest.mark.slow

PRELUDE = """
import asyncio, grpc, os, time
from concurrent.futures import ThreadPoolExecutor
def service(predict, count):
    handlers = {"Predict": grpc.unary_unary_rpc_method_handler(predict)}
    handlers["Count"] = grpc.unary_stream_rpc_method_handler(count)
    return [grpc.method_handlers_generic_handler("S", handlers)]
options = [("grpc.enable_http_proxy", 0)]
FAILURES = {b"busy": grpc.StatusCode.UNAVAILABLE, b"missing": grpc.StatusCode.NOT_FOUND}
MESSAGES = (b"hidden-text", b"busy", b"missing", b"raise")
"""
ON_THREADS = """
def predict(message, context):
    if message in FAILURES: context.abort(FAILURES[message], "no")
    if message == b"raise": raise ValueError
    return message
def count(message, context):
    yield from (b"a", b"b", b"c")
pool = ThreadPoolExecutor(2)
server = grpc.server(pool, service(predict, count))
port = server.add_insecure_port("127.0.0.1:0")
server.start()
channel = grpc.insecure_channel(f"127.0.0.1:{port}", options)
for message in MESSAGES:
    try: print(channel.unary_unary("/S/Predict")(message))
    except grpc.RpcError as error: print(error.code(), error.details())
print(list(channel.unary_stream("/S/Count")(b"")))
"""
ON_ASYNCIO = """
async def predict(message, context):
    if message in FAILURES: await context.abort(FAILURES[message], "no")
    if message == b"raise": raise ValueError
    return message
async def count(message, context):
    for letter in (b"a", b"b", b"c"): yield letter
async def main():
    server = grpc.aio.server(handlers=service(predict, count))
    port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        for message in MESSAGES:
            call = channel.unary_unary("/S/Predict")(message)
            try: print(await call, await call)
            except grpc.RpcError as error: print(error.code(), error.details())
        print([letter async for letter in channel.unary_stream("/S/Count")(b"")])
    await server.stop(5)
asyncio.run(main())
"""


@pytest.mark.both_recorders
@pytest.mark.parametrize(
    "program", [ON_THREADS + "server.stop(5).wait(); pool.shutdown()", ON_ASYNCIO], ids=["threads", "asyncio"]
)
def test_calls_and_requests(auto, tmp_path, program):
    report = auto(PRELUDE, program)
    assert not [path for path in (tmp_path / "out").rglob("*.*") if b"hidden-text" in path.read_bytes()]
    rows = paths_of(report, "calls", "errors", "yields")
    assert rows["gRPC /S/Predict"] == (4, 2, None)
    assert rows["gRPC /S/Predict > predict"] == (4, 2, None)
    assert rows["gRPC /S/Count"] == rows["gRPC /S/Count > count"] == (1, 0, 3)
    assert ("gRPC /S/Predict > wait for a thread" in rows) == (program != ON_ASYNCIO)
    [route] = [node for node in report._run.tree(MEASURED).children if node.name == "gRPC /S/Predict"]
    assert (route.pool_size, route.pool_held_ns > 0) == ((0, False) if program == ON_ASYNCIO else (2, True))
    clients = [row for row in report.operations() if re.fullmatch(r"gRPC 127.0.0.1:\d+", row["path"])]
    stream, unary = sorted(clients, key=lambda row: row["calls"])
    assert [(row["calls"], row["errors"], row["yields"]) for row in (stream, unary)] == [(1, 0, 3), (4, 3, None)]
    assert unary["counters"].items() >= {"replies of UNAVAILABLE": 1, "replies of UNKNOWN": 1}.items()


@pytest.mark.skipif(sys.platform != "linux", reason="holds SIGTERM back")
def test_sigterm_ends_it_after_a_report(script, tmp_path):
    ending = "os.kill(os.getpid(), 15); server.wait_for_termination()"
    done = script(PRELUDE, ON_THREADS, ending, code=None, INFER_BENCHMARK="auto", INFER_BENCHMARK_OUTPUT_DIR="out")
    assert done.returncode == -signal.SIGTERM
    assert (tmp_path / "out/run.json").exists()
