"""`pipeinstr serve`: the live page and the Prometheus metrics of a launch, over HTTP."""

from __future__ import annotations

import argparse
import signal
from contextlib import suppress
from pathlib import Path

from pipeinstr.common import stderr


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, metavar="PATH", help="an output folder, which may be empty, or a run.json")
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on; default: 127.0.0.1")
    parser.add_argument("--port", type=_port, default=9464, help="default: 9464; 0 takes any free port")


def main(arguments: argparse.Namespace) -> int:
    from pipeinstr.export.server import ServedLaunch, Server  # here, so that --help needs no extra

    path = arguments.path.expanduser()
    source = ServedLaunch(path)
    is_empty = source.read() is None
    try:
        server = Server(source, arguments.host, arguments.port)
    except (OSError, TypeError) as error:  # the second is for a name that cannot be encoded
        cause = getattr(error, "strerror", None) or error
        raise OSError(f"cannot listen on {arguments.host} port {arguments.port}: {cause}") from None
    # As a container's first process, it would ignore a SIGTERM that it had no handler for.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server, suppress(KeyboardInterrupt):
        if not server.is_local:
            stderr.warn(
                f"{server.url} is open to other hosts, with no password. The page shows file paths, command lines "
                "and lines of source code. Keep it behind a firewall, or use --host 127.0.0.1."
            )
        if is_empty:
            stderr.write(f"pipeinstr: nothing is recorded in {stderr.printable(str(path))} yet\n")
        stderr.write(f"pipeinstr: serving {server.url}/ and {server.url}/metrics\n")
        server.serve_forever()
    signal.signal(signal.SIGTERM, before)
    return 0


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"a port is a number from 0 to 65535, not {text!r}")
    return int(text)
