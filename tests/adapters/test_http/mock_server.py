"""A server on 127.0.0.1 that answers like OpenAI's. A program under test starts it inside its own process.

Its time passes as the client receives, so that a fake clock moves at known points: REPLY_MS for the headers, and
PIECE_MS for each piece of the body.
"""

import json
import os
import socket
import threading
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


def _events(path):
    if path.endswith("/responses"):
        deltas = [{"type": "response.output_text.delta", "delta": word} for word in "abc"]
        return [{"type": "response.created"}, *deltas, {"type": "response.completed", "response": RESPONSE}]
    if path.endswith("/chat/completions"):
        deltas = [{"role": "assistant", "content": ""}, *({"content": word} for word in "abc")]
        choices = [{"index": 0, "delta": delta} for delta in deltas]
    else:
        choices = [{"index": 0, "text": text} for text in ("", *"abc")]
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 0, "model": "m"}
    return [*(chunk | {"choices": [choice]} for choice in choices), chunk | {"choices": [], "usage": CHAT_USAGE}]


def _reply(path):
    if path.endswith("/responses"):
        return RESPONSE
    if path.endswith("/embeddings"):
        return {"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 7}}
    choice = {"index": 0, "text": "abc", "message": {"role": "assistant", "content": "abc"}, "finish_reason": "stop"}
    return {"choices": [choice], "usage": CHAT_USAGE}


class _Handler(BaseHTTPRequestHandler):
    failed = False

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path, status, headers = self.path.partition("?")[0], 200, {"Content-Type": "application/json"}
        pieces = [json.dumps(_reply(path))]
        if path == "/moved":
            status, headers, pieces = 302, {"Location": "/there", "Content-Length": "0"}, []
        elif request.get("model") == "missing":
            status = 404
        elif request.get("model") == "busy" and not _Handler.failed:
            status, headers, _Handler.failed = 503, {"retry-after-ms": "1"}, True
        elif request.get("stream"):
            headers = {"Content-Type": "text/event-stream"}
            pieces = [f"data: {json.dumps(event)}\n\n" for event in _events(path)]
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


def start(work=lambda ms: None):
    """Gives the server's address. `work` is told of the milliseconds that each receive is to take."""
    os.environ["no_proxy"] = os.environ["NO_PROXY"] = "127.0.0.1"
    server = _Server(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    receive = socket.socket.recv

    def receive_one_piece(self, size, *flags):
        """The headers, an event or a whole body, however the bytes happened to arrive."""
        data = b""
        while len(data) < size and not data.endswith((b"\r\n\r\n", b"\n\n")):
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
