"""A span's attributes under OpenTelemetry's semantic conventions: why a call failed, and what it asked of a model."""

from __future__ import annotations

import sys

from pipeinstr.export.names import as_text
from pipeinstr.instrument.web import requests
from pipeinstr.model.labels import FAILED_REPLIES
from pipeinstr.model.model_call import MODEL_CALL
from pipeinstr.model.roles import Role
from pipeinstr.record.core import Span

_USAGE = {"prompt tokens": "gen_ai.usage.input_tokens", "new tokens": "gen_ai.usage.output_tokens"}


def error_type(span: Span, counts: dict[str, float]) -> str:
    """Call this as the span ends, which is while its wrapper handles the exception. `counts` are the call's own."""
    request = requests.current.get()
    if span.site.role is Role.REQUEST and request is not None and request.status >= 500:
        return str(request.status)
    if (kind := sys.exc_info()[0]) is not None:
        module = "" if kind.__module__ in ("builtins", "__main__") else f"{kind.__module__}."
        return as_text(module + kind.__qualname__)
    for counter in counts:
        if counter.startswith(FAILED_REPLIES):
            return counter.removeprefix(FAILED_REPLIES)
    return "_OTHER"


def gen_ai_attributes(span: Span, counts: dict[str, float]) -> dict[str, str | float]:
    attributes: dict[str, str | float] = {}
    if isinstance(span.memo, dict) and (call := span.memo.get(MODEL_CALL)) is not None:
        attributes = {"gen_ai.operation.name": call.operation, "gen_ai.provider.name": call.provider}
        if call.model is not None:
            attributes["gen_ai.request.model"] = call.model
    for counter, attribute in _USAGE.items():
        if counts.get(counter):
            attributes[attribute] = int(counts[counter])
    return attributes
