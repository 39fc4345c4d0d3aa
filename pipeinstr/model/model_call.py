"""What a remote call asks of a model's API."""

from __future__ import annotations

from typing import NamedTuple

MODEL_CALL = "model call"  # its key in the memo of the span of each try


class ModelCall(NamedTuple):
    """In the words of OpenTelemetry's conventions."""

    provider: str
    operation: str
    model: str | None
