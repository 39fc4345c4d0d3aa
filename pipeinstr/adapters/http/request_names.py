"""Names an HTTP request by its method and host. Nothing else of it may reach a report."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

_MAX_NAMES = 32
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_USUAL_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w.:-]{1,253}")
_names: set[str] = set()


def describe_request(method: object, url: str) -> tuple[str, int] | None:
    """Its name and items. None for an address that is malformed or not on the network, such as a file's."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return None
    if parts.scheme not in _USUAL_PORTS or not _HOST.fullmatch(host):
        return None
    verb = str(method).upper()
    verb = verb if verb in _METHODS else "HTTP"
    name = f"{verb} [{host}]" if ":" in host else f"{verb} {host}"
    if port not in (None, _USUAL_PORTS[parts.scheme]):
        name += f":{port}"
    if len(_names) < _MAX_NAMES:
        _names.add(name)
    if name not in _names:
        name = f"{verb} (other hosts)"
    return name, 0
