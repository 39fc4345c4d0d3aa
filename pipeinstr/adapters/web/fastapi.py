"""What FastAPI adds to Starlette: validation and dependencies, its own way to call a handler, and serialising."""

from __future__ import annotations

from types import FunctionType, ModuleType
from typing import Any

from pipeinstr.instrument.web.handlers import timed_handler
from pipeinstr.instrument.web.requests import PARSE, SERIALISE, service_of, times_requests
from pipeinstr.instrument.wrappers import disguise
from pipeinstr.record.recorder import Recorder


def install(recorder: Recorder, fastapi: ModuleType) -> None:
    if not times_requests(recorder):
        return
    routing, service = fastapi.routing, service_of(recorder)
    get_request_handler = routing.get_request_handler
    # Only this module's names change, so that a dependency's own dependencies cost nothing more.
    parse = service.timed_step(PARSE, routing.solve_dependencies)
    serialise = service.timed_step(SERIALISE, routing.serialize_response)

    def time_handler(dependant: Any) -> Any:
        """In place, as FastAPI expects of integrations. A copy would miss what the program changes in it later."""
        if (handler := dependant.call) is _untimed(handler):
            dependant.call = timed = timed_handler(recorder, handler)
            if timed is not handler:
                timed._pipeinstr_untimed = handler  # type: ignore[attr-defined]
        return dependant

    def wrapper(dependant: Any, *args: Any, **kwargs: Any) -> Any:
        return get_request_handler(time_handler(dependant), *args, **kwargs)

    routing.get_request_handler = disguise(wrapper, get_request_handler)
    routing.solve_dependencies, routing.serialize_response = parse, serialise
    if describe := getattr(routing, "_extract_endpoint_context", None):  # validation errors name the handler's file
        routing._extract_endpoint_context = lambda func: describe(_untimed(func))


def _untimed(handler: Any) -> Any:
    return handler.__dict__.get("_pipeinstr_untimed", handler) if type(handler) is FunctionType else handler
