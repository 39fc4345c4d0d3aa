"""aiohttp's server, in one program that talks to itself on 127.0.0.1."""

import pytest
from metrics_text import Metrics
from support import paths_of

from pipeinstr.export.prometheus import run_text

pytest.importorskip("aiohttp")
pytestmark = pytest.mark.slow

PROGRAM = """
import aiohttp, asyncio
from aiohttp import web
async def item(request):
    work(30)
    return web.json_response(await request.json())
async def stream(request):
    response = web.StreamResponse(); await response.prepare(request)
    for _ in range(3):
        work(10); await response.write(b"a")
    return response
async def fail(request): raise ValueError
async def refuse(request): raise web.HTTPForbidden
async def echo(request):
    socket = web.WebSocketResponse(); await socket.prepare(request)
    await socket.send_str(await socket.receive_str()); await socket.close()
    return socket
class Page(web.View):
    async def get(self): return web.Response(text="page")
@web.middleware
async def guard(request, handler):
    print(handler is item, request.match_info.handler is item)
    return await handler(request)
async def main():
    app, inner = web.Application(middlewares=[guard]), web.Application()
    app.add_routes([web.post("/items/{id}", item), web.get("/stream", stream), web.get("/fail", fail)])
    app.add_routes([web.get("/refuse", refuse), web.get("/echo", echo)])
    inner.router.add_view("/page", Page); app.add_subapp("/inner", inner)
    runner = web.AppRunner(app); await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession(f"http://127.0.0.1:{runner.addresses[0][1]}") as session:
        print(await (await session.post("/items/hidden-id", json=[1])).json())
        for path in ("/stream", "/fail", "/refuse", "/inner/page", "/hidden-path"):
            async with session.get(path) as response: print(response.status, await response.read())
        async with session.ws_connect("/echo") as socket:
            await socket.send_str("a"); print(await socket.receive_str())
    await runner.cleanup()
asyncio.run(main())
"""


@pytest.mark.both_recorders
def test_requests(auto, tmp_path):
    report = auto(PROGRAM, fake_time=True)
    assert not [path for path in (tmp_path / "out").rglob("*.*") if b"hidden-" in path.read_bytes()]
    rows = paths_of(report, "calls", "errors", "yields", "total_ms")
    assert {path: row for path, row in rows.items() if " > " not in path and "127.0.0.1" not in path} == {
        "POST /items/{id}": (1, 0, None, 30),
        "GET /stream": (1, 0, 3, 30),
        "GET /fail": (1, 1, None, 0),
        "GET /refuse": (1, 0, None, 0),
        "GET /inner/page": (1, 0, None, 0),
        "(unmatched)": (1, 0, None, 0),
    }
    steps = {path.partition(" > ")[2] for path in rows if path.startswith("POST /items/{id} > ")}
    assert steps == {"item", "item > read request", "item > serialise", "send"}
    assert "GET /inner/page > Page.get" in rows
    assert (rows["GET /refuse > refuse"][1], rows["GET /fail > fail"][1]) == (0, 1)


def test_a_client_that_leaves_is_no_failure(auto):
    pytest.importorskip("prometheus_client")
    program = """
        import asyncio
        from aiohttp import web
        async def handler(request):
            try:
                began.set(); await request.read()
                response = web.StreamResponse(); await response.prepare(request)
                while True:
                    await response.write(b"a"); await asyncio.sleep(0.01)
            finally:
                ended.set()
        async def main():
            app = web.Application(); app.router.add_route("*", "/", handler)
            runner = web.AppRunner(app); await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            for method, length in (("GET", 0), ("POST", 9)):
                reader, writer = await asyncio.open_connection(*runner.addresses[0])
                writer.write(f"{method} / HTTP/1.1\\r\\nHost: a\\r\\nContent-Length: {length}\\r\\n\\r\\n".encode())
                await (began.wait() if length else reader.readline())
                writer.close(); await ended.wait()
                began.clear(); ended.clear()
            await runner.cleanup()
        began, ended = asyncio.Event(), asyncio.Event()
        asyncio.run(main())
        """
    report = auto(program, compare=False)
    rows = paths_of(report, "calls", "errors")
    assert [rows[path] for path in ("GET /", "GET / > handler", "POST /")] == [(1, 0)] * 3
    assert [key[1:] for key in Metrics(run_text(report._run)) if key[0] == "replies_total"] == [("GET /", "200")]


def test_a_handler_that_is_cancelled_keeps_only_its_remote_calls_own_failures(auto):
    program = """
        import aiohttp, asyncio
        from aiohttp import web
        async def backend(request):
            if request.query: raise web.HTTPServiceUnavailable
            began.set(); await asyncio.Event().wait()
        async def front(request):
            for path in ("/backend?busy", "/backend"): await session.get(path)
        async def main():
            global session
            app = web.Application(); app.add_routes([web.get("/", front), web.get("/backend", backend)])
            runner = web.AppRunner(app, handler_cancellation=True); await runner.setup()
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            async with aiohttp.ClientSession(f"http://127.0.0.1:{runner.addresses[0][1]}") as session:
                _, writer = await asyncio.open_connection(*runner.addresses[0])
                writer.write(b"GET / HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n")
                await began.wait(); writer.close()
                while runner.server.connections: await asyncio.sleep(0.01)
            await runner.cleanup()
        began = asyncio.Event()
        asyncio.run(main())
        """
    rows = paths_of(auto(program, compare=False), "calls", "errors")
    assert [row for path, row in rows.items() if path.startswith("GET / > front")] == [(1, 0), (2, 1)]
    assert rows["GET /backend > backend"] == (2, 1)
