"""What FastAPI adds to Starlette: validation and dependencies, its own way to call a handler, and serialising."""

from __future__ import annotations

from copy import copy
from types import ModuleType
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

    def with_timed_handler(dependant: Any) -> Any:
        timed = copy(dependant)  # the route's own stays as it is, for the schema and for overrides
        timed.call = timed_handler(recorder, dependant.call)
        return timed

    def wrapper(dependant: Any, *args: Any, **kwargs: Any) -> Any:
        return get_request_handler(with_timed_handler(dependant), *args, **kwargs)

    routing.get_request_handler = disguise(wrapper, get_request_handler)
    routing.solve_dependencies, routing.serialize_response = parse, serialise
