"""Kineto is the library under torch.profiler."""

import os


def silence_kineto() -> None:
    """It logs each start and stop to stderr, unless told otherwise before torch is imported. The user's level wins."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
