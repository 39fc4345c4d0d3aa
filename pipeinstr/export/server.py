"""An HTTP server for one launch: its page at /, and its metrics at /metrics. It reads files, and writes none."""

from __future__ import annotations

import socket
import sys
import threading
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from ipaddress import ip_address
from pathlib import Path
from socketserver import ThreadingTCPServer

from pipeinstr.analysis.overview import Overview
from pipeinstr.common import stderr
from pipeinstr.export.gauges import RecentFindings
from pipeinstr.export.ledger import Ledger
from pipeinstr.export.prometheus import CONTENT_TYPE, ledger_text
from pipeinstr.launch.live_folder import LIVE_FOLDER, live_folders_in
from pipeinstr.model.run import Run
from pipeinstr.render.page.document import Live, blocks_html, document
from pipeinstr.render.page.freshness import freshness
from pipeinstr.render.report_page import report_page
from pipeinstr.report import read_run

_REFRESH_S = 10
_HTML, _TEXT = "text/html; charset=utf-8", "text/plain; charset=utf-8"


class ServedLaunch:
    """An output folder, which may be empty or not made yet, or a run.json."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ledger = Ledger()
        self._findings = RecentFindings()
        self._lock = threading.Lock()  # a reading that is counted after a later one would look like a reset

    def read(self, totals_only: bool = False) -> Run | None:
        try:
            return read_run(self._path, totals_only)
        except FileNotFoundError:
            return None

    def metrics(self) -> str:
        with self._lock:
            if (run := self.read(totals_only=True)) is not None:
                self._ledger.update(run, self._findings.of(run.launch, self.read))
            elif self._ledger.launch:  # its files are gone, so only its identity can say whether it still runs
                self._ledger.update(Run(self._ledger.launch))
            return ledger_text(self._ledger)

    def page(self) -> str:
        run = self.read()
        is_running = any(folder.may_be_running() for folder in live_folders_in(self._path / LIVE_FOLDER))
        live = Live(freshness(run, time.time_ns(), is_running), _REFRESH_S)
        if run is not None:
            return report_page(Overview(run), live)
        advice = f"Start the program with INFER_BENCHMARK_OUTPUT_DIR={self._path}. This page updates by itself."
        return document("Nothing is recorded yet", blocks_html([advice]), live=live)


class Server(ThreadingTCPServer):
    """Not HTTPServer, which looks up its own name as it starts."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, source: ServedLaunch, host: str, port: int) -> None:
        self.source = source
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    @property
    def is_local(self) -> bool:
        return _is_loopback(str(self.server_address[0]))

    @property
    def url(self) -> str:
        host, port = str(self.server_address[0]), self.server_address[1]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def handle_error(self, request: object, client_address: object) -> None:
        error = sys.exc_info()[1]
        if error is not None and not isinstance(error, OSError):  # or else the client has gone
            stderr.warn_of_fault("answer a request", error)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def do_GET(self) -> None:
        source, path = self.server.source, self.path.partition("?")[0]
        try:
            if path == "/metrics":
                reply = HTTPStatus.OK, CONTENT_TYPE, source.metrics()
            elif path == "/":
                reply = HTTPStatus.OK, _HTML, source.page()
            else:
                reply = HTTPStatus.NOT_FOUND, _TEXT, "There is only / and /metrics.\n"
        except Exception as error:
            stderr.warn_of_fault("read the run", error)
            reply = HTTPStatus.INTERNAL_SERVER_ERROR, _TEXT, f"Could not read the run: {error}\n"
            if path == "/":  # as a page, which tries again
                live = Live("This page tries again by itself.", _REFRESH_S)
                reply = (
                    reply[0],
                    _HTML,
                    document("No report", blocks_html([f"Could not read the run: {error}."]), live=live),
                )
        self._send(*reply)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        """A line for each scrape would bury the warnings."""

    def _send(self, status: HTTPStatus, content_type: str, text: str) -> None:
        body = text.encode("utf-8", "backslashreplace")
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


def _is_loopback(host: str) -> bool:
    address = ip_address(host)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
