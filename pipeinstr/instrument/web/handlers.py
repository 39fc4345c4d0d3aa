"""Times the user's code that answers a request: its handler, and the generator of a streamed reply."""

from __future__ import annotations

import inspect
from functools import partial
from types import AsyncGeneratorType, FunctionType, GeneratorType
from typing import Any

from pipeinstr.instrument import generators, wrappers
from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.web.event_loop import here, watched
from pipeinstr.instrument.web.requests import running_request
from pipeinstr.instrument.wrappers import Function, disguise, is_kind, timed_function
from pipeinstr.model.roles import Role
from pipeinstr.record.recorder import Recorder

_FRAMEWORKS = ("fastapi", "starlette", "flask", "werkzeug", "django")
_MAX_KEPT = 2000
_kept: dict[tuple[object, ...], Any] = {}  # making a wrapper or a site costs far more than a call


def timed_handler(recorder: Recorder, handler: Function, code: Any = None) -> Function:
    """`code` is the user's function, if `handler` only leads to it."""
    code = handler if code is None else code
    inner = watching(handler) if is_kind(inspect.iscoroutinefunction, handler) else handler
    if getattr(code, "_pipeinstr", False) is not False:  # a decorator or a target times it already
        return inner
    return timed_function(handler_site(recorder, code), inner)


def handler_site(recorder: Recorder, code: Any) -> Site:
    return _site(recorder, _name_of(code), location_of(code))


def timed_view(recorder: Recorder, view: Function, method: str) -> Function:
    """For a framework that looks its view up for each request."""
    if not inspect.isroutine(view):  # a wrapper would hide the marks that say how an object is to be called
        return view
    key = (recorder.token, id(view), method)
    if (known := _kept.get(key)) is not None and known[0] is view:
        return known[1]  # type: ignore[no-any-return]
    timed = timed_handler(recorder, view, code_of_view(view, method))
    _keep(key, (view, timed))
    if _kept.clear not in recorder.forgetters:
        recorder.forgetters.append(_kept.clear)
    return timed


def code_of_view(view: Function, method: str) -> Any:
    """In Flask and Django, one function of the framework's stands for every view that is a class."""
    marks = view.__dict__ if type(view) is FunctionType else {}
    cls = marks.get("view_class") or marks.get("cls")
    if not isinstance(cls, type):
        return view
    actions, name = marks.get("actions"), method.lower()  # as a ViewSet of Django REST framework has
    name = actions.get(name, name) if isinstance(actions, dict) else name
    found = getattr(cls, name, None) or getattr(cls, "dispatch_request", None)
    if not inspect.isfunction(found):
        return view
    if found.__module__ == "rest_framework.decorators" and len(cells := found.__closure__ or ()) == 1:
        return cells[0].cell_contents  # its `api_view` makes a class whose methods only call the user's function
    return found


def timed_body(recorder: Recorder, body: Any) -> Any:
    """A stand-in for `body` if it is a generator of the user's that is not timed yet."""
    if type(body) not in (GeneratorType, AsyncGeneratorType) or running_request() is None:
        return body
    frame = body.gi_frame if type(body) is GeneratorType else body.ag_frame
    if frame is None or frame.f_code.co_filename == wrappers.__file__:
        return body
    if str(frame.f_globals.get("__name__")).partition(".")[0] in _FRAMEWORKS:
        return body
    name = body.__qualname__.rpartition("<locals>.")[2]
    site = _site(recorder, name, f"{frame.f_code.co_filename}:{frame.f_code.co_firstlineno}")
    stepper = site.stepper(body, generators.arguments_of(body), {})
    return body if stepper is None else generators.watch(stepper)


def watching(handler: Function) -> Function:
    """For a coroutine function that middleware may run in a task of its own."""
    watch, thread = watched, here

    async def watched_handler(*args: Any, **kwargs: Any) -> Any:
        steps = handler(*args, **kwargs)
        return await (steps if thread.loop.is_held else watch(steps))

    return disguise(watched_handler, handler)


def _site(recorder: Recorder, name: str, location: str) -> Site:
    key = (recorder.token, name, location)
    site = _kept.get(key) or _keep(key, Site(recorder, location, Options(name, is_automatic=True, role=Role.HANDLER)))
    return site  # type: ignore[no-any-return]


def _keep(key: tuple[object, ...], value: Any) -> Any:
    if len(_kept) >= _MAX_KEPT:
        _kept.clear()
    _kept[key] = value
    return value


def _name_of(code: Any) -> str:
    while isinstance(code, partial):
        code = code.func
    return str(getattr(code, "__qualname__", type(code).__qualname__)).rpartition("<locals>.")[2]
