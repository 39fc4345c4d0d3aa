"""What FastAPI adds to Starlette: validation and dependencies, its own way to call a handler, and serialising."""

from __future__ import annotations

from types import FunctionType, ModuleType
from typing import Any

from pipeinstr.adapters.web.steps import step
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.web.handlers import timed_handler
from pipeinstr.instrument.web.requests import PARSE, SERIALISE, times_requests
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    if not times_requests(recorder):
        return []
    # Only this module's names change, so that a dependency's own dependencies cost nothing more.
    together = (
        Patch("fastapi.routing:get_request_handler", _timing_handlers, in_aliases=False),
        step("fastapi.routing:solve_dependencies", PARSE, in_aliases=False),
        step("fastapi.routing:serialize_response", SERIALISE, in_aliases=False),
        Patch("fastapi.routing:_extract_endpoint_context", _describing_untimed, in_aliases=False, is_optional=True),
    )
    return [together]


def _timing_handlers(get_request_handler: Function, placement: Placement) -> Function:
    recorder = placement.recorder

    def time_handler(dependant: Any) -> Any:
        """In place, as FastAPI expects of integrations. A copy would miss what the program changes in it later."""
        if (handler := dependant.call) is _untimed(handler):
            dependant.call = timed = timed_handler(recorder, handler)
            if timed is not handler:
                timed._pipeinstr_untimed = handler  # type: ignore[attr-defined]
        return dependant

    def wrapper(dependant: Any, *args: Any, **kwargs: Any) -> Any:
        return get_request_handler(time_handler(dependant), *args, **kwargs)

    return disguise(wrapper, get_request_handler)


def _describing_untimed(describe: Function, _: Placement) -> Function:
    """Validation errors name the handler's file."""
    return lambda func: describe(_untimed(func))


def _untimed(handler: Any) -> Any:
    return handler.__dict__.get("_pipeinstr_untimed", handler) if type(handler) is FunctionType else handler
