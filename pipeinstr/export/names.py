"""The names that monitoring systems see."""

from __future__ import annotations

from pipeinstr.model.labels import QUEUE_TIME, STAGES

OTHER = "other"
EXPORTED_STAGES = (*STAGES, QUEUE_TIME, OTHER)

ITERATION_SECONDS, OPERATION_SECONDS = "pipeinstr_iteration_seconds", "pipeinstr_operation_seconds"
STAGE_SECONDS, ITEMS, ERRORS = "pipeinstr_stage_seconds_total", "pipeinstr_items_total", "pipeinstr_errors_total"
LATENCY_SECONDS, FIRST_ITEM_SECONDS = "pipeinstr_latency_seconds", "pipeinstr_first_item_seconds"
REPLIES, OPERATION_ERRORS = "pipeinstr_replies_total", "pipeinstr_operation_errors_total"
COUNTED = "pipeinstr_counted_total"
IN_FLIGHT, PROCESSES, FINDING = "pipeinstr_in_flight", "pipeinstr_processes", "pipeinstr_finding"
BY_PATH = (OPERATION_SECONDS, OPERATION_ERRORS, FIRST_ITEM_SECONDS, COUNTED)  # their second label is a call path

_MAX_LENGTH = 300


def as_text(name: str) -> str:
    """`name` as UTF-8 can carry it. A long one loses its middle, since a path's two ends say most."""
    if len(name) > _MAX_LENGTH:
        name = f"{name[: _MAX_LENGTH // 2]}…{name[1 - _MAX_LENGTH // 2 :]}"
    return name.encode("utf-8", "backslashreplace").decode()
