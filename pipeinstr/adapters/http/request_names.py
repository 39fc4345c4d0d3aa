"""Names a request by its method and host, and tells from its path whether it calls a model. Nothing else is kept."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import urlsplit

from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.model_call import ModelCall

_MAX_NAMES = 32
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
_USUAL_PORTS = {"http": 80, "https": 443}
_HOST = re.compile(r"[\w.:-]{1,253}")
_MODEL_PATH = re.compile(
    r"""(
        /(completions?|embeddings?|embed|rerank|generate|generate_stream|infer|predict|invocations)
        | (^|/v\d\w*)/(messages|responses|chat)  # deeper in a path, these are a mail or a chat service's
        | /api/chat
        | /audio/(transcriptions|translations|speech) | /images/generations
        | :(generateContent|streamGenerateContent|embedContent|batchEmbedContents|predict|rawPredict|streamRawPredict)
        | /model/.+/(invoke|invoke-with-response-stream|converse|converse-stream) | /invocations-response-stream
        | ^/predictions/[^/]+
    )/?$""",
    re.VERBOSE,
)
_MODEL_METHOD = re.compile(r"/(Model)?(Stream\w*)?(Infer|Predict|Generate|Embed|Rerank|Classify|Recognize)\w*$")
_GRPC_TARGET = re.compile(r"(?:dns:(?://[^/]*/)?|ipv[46]:)?([\w.-]{1,253}(?::\d+)?|\[[\w:.]+\](?::\d+)?)")
_names: set[str] = set()


class Description(NamedTuple):
    """What a request's row is to say."""

    name: str
    items: int = 0
    stage: str | None = None
    model_call: ModelCall | None = None


def describe_request(method: object, url: str) -> Description | None:
    """None for an address that is malformed or not on the network, such as a file's."""
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port
    except ValueError:
        return None
    if parts.scheme not in _USUAL_PORTS or not _HOST.fullmatch(host):
        return None
    verb = str(method).upper()
    verb = verb if verb in _METHODS else "HTTP"
    address = f"[{host}]" if ":" in host else host
    if port not in (None, _USUAL_PORTS[parts.scheme]):
        address += f":{port}"
    is_model = verb == "POST" and _MODEL_PATH.search(parts.path)
    return Description(_name(verb, address), stage=INFERENCE if is_model else None)


def describe_rpc(target: str, method: str) -> Description:
    found = None if target.startswith("unix") else _GRPC_TARGET.fullmatch(target)
    name = _name("gRPC", found[1]) if found else "gRPC (other hosts)"
    return Description(name, stage=INFERENCE if _MODEL_METHOD.search(method) else None)


def _name(verb: str, address: str) -> str:
    name = f"{verb} {address}"
    if len(_names) < _MAX_NAMES:
        _names.add(name)
    return name if name in _names else f"{verb} (other hosts)"
