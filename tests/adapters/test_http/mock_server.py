"""A server on 127.0.0.1 that answers like the model APIs. A program under test starts it inside its own process.

Its time passes as the client receives, so that a fake clock moves at known points: REPLY_MS for the headers, and
PIECE_MS for each piece of the body.
"""

import asyncio
import json
import os
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPLY_MS, PIECE_MS = 20, 5
# The start of a program on the fake clock.
PRELUDE = f"""
import sys
sys.path.insert(0, {os.path.dirname(__file__)!r})
import mock_server
host = mock_server.start(work)
"""
CHAT_USAGE = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}
RESPONSE = {"id": "r", "object": "response", "output": [], "usage": {"input_tokens": 7, "output_tokens": 3}}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": RESPONSE["usage"]}
failures = []  # a program puts the statuses of the next replies here


def _events(path):
    if path.endswith("/messages"):
        block = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        deltas = [
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": word}} for word in "abc"
        ]
        end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 3}}
        start = {"type": "message_start", "message": MESSAGE | {"usage": {"input_tokens": 7, "output_tokens": 1}}}
        return [start, block, *deltas, end, {"type": "message_stop"}]
    if path == "/api/chat":
        lines = [
            {"model": "m", "message": {"role": "assistant", "content": word}, "done": False} for word in ("", *"abc")
        ]
        return [*lines, lines[0] | {"done": True, "prompt_eval_count": 7, "eval_count": 3}]
    if path.endswith("/responses"):
        deltas = [{"type": "response.output_text.delta", "delta": word} for word in "abc"]
        return [{"type": "response.created"}, *deltas, {"type": "response.completed", "response": RESPONSE}]
    if path.endswith("/chat/completions"):
        deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in "abc")]
        choices = [{"index": 0, "delta": delta} for delta in deltas]
        choices[-1]["finish_reason"] = "stop"
    else:
        choices = [{"index": 0, "text": text} for text in ("", *"abc")]
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    return [*(chunk | {"choices": [choice]} for choice in choices), chunk | {"choices": [], "usage": CHAT_USAGE}]


def _as_text(path, event):
    if path == "/api/chat":
        return f"{json.dumps(event)}\n"
    name = f"event: {event['type']}\n" if path.endswith("/messages") else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def _reply(path):
    if path.endswith("/messages"):
        return MESSAGE | {"content": [{"type": "text", "text": "abc"}], "stop_reason": "end_turn"}
    if path.endswith("/responses"):
        return RESPONSE
    if path.endswith("/embeddings"):
        return {"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 7}}
    choice = {"index": 0, "text": "abc", "message": {"role": "assistant", "content": "abc"}, "finish_reason": "stop"}
    return {"choices": [choice], "usage": CHAT_USAGE}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path, status, headers = self.path.partition("?")[0], 200, {"Content-Type": "application/json"}
        pieces = [json.dumps(_reply(path))]
        if path == "/moved":
            status, headers, pieces = 302, {"Location": "/there", "Content-Length": "0"}, []
        elif request.get("model") == "missing":
            status = 404
        elif failures:
            status, headers = failures.pop(0), headers | {"retry-after-ms": "250"}
        elif request.get("stream"):
            headers = {"Content-Type": "application/x-ndjson" if path == "/api/chat" else "text/event-stream"}
            pieces = [_as_text(path, event) for event in _events(path)]
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece.encode())

    do_GET = do_PUT = do_POST

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, *_):
        """A client may hang up early."""


def sleep_on_the_fake_clock(work):
    """A client's sleeps between tries then take no real time."""
    sleep = asyncio.sleep

    def sleep_briefly(seconds):
        work(round(1000 * seconds))
        return sleep(0)

    time.sleep, asyncio.sleep = lambda seconds: work(round(1000 * seconds)), sleep_briefly


def start(work=lambda ms: None):
    """Gives the server's address. `work` is told of the milliseconds that each receive is to take."""
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"
    server = _Server(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    receive = socket.socket.recv

    def receive_one_piece(self, size, *flags):
        """The headers, an event or a whole body, however the bytes happened to arrive."""
        data = b""
        while len(data) < size and not data.endswith((b"\r\n\r\n", b"\n\n", b"false}\n")):
            try:
                byte = receive(self, 1, *flags)
            except BlockingIOError:
                if data:
                    continue
                raise
            if not byte:
                break
            data += byte
        work(REPLY_MS if data.startswith(b"HTTP/") else PIECE_MS if data else 0)
        return data

    def is_client(connection):
        try:
            return connection.getpeername() == server.server_address
        except OSError:
            return False

    def recv(self, *args):
        return (receive_one_piece if is_client(self) else receive)(self, *args)

    def recv_into(self, buffer):
        data = recv(self, len(buffer))
        buffer[: len(data)] = data
        return len(data)

    socket.socket.recv, socket.socket.recv_into = recv, recv_into
    return f"127.0.0.1:{server.server_port}"
