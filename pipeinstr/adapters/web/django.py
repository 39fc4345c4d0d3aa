"""Django, under WSGI and ASGI: requests, their routes and their steps."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.web.steps import step, streaming
from pipeinstr.hooks.patcher import Patcher, Replacement
from pipeinstr.instrument.web import asgi, wsgi
from pipeinstr.instrument.web.handlers import code_of_view, timed_view
from pipeinstr.instrument.web.requests import READ, SERIALISE, running_request, service_of, times_requests
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder


def _naming_route(_: Recorder, resolve: Function, __: object) -> Function:
    def named(match: Any) -> Any:
        if (request := running_request()) is not None:
            template = str(match.route).removeprefix("^").removesuffix("$")
            request.name_route(f"/{template}", code_of_view(match.func, request.method))
        return match

    return disguise(lambda self, request: named(resolve(self, request)), resolve)


def _timing_views(recorder: Recorder, make_view_atomic: Function, _: object) -> Function:
    """Django passes each view through this just before it calls it."""

    def timed(view: Any) -> Any:
        request = running_request()
        return view if request is None else timed_view(recorder, view, request.method)

    return disguise(lambda self, view: make_view_atomic(self, timed(view)), make_view_atomic)


def _time_reading_the_body(recorder: Recorder, module: ModuleType) -> None:
    body = vars(module.HttpRequest)["body"]
    module.HttpRequest.body = body.getter(service_of(recorder).timed_step(READ, body.fget))


def install(recorder: Recorder, _: ModuleType) -> None:
    if times_requests(recorder):
        module = "django.http.request"
        Patcher(recorder).on_import(module, partial(_time_reading_the_body, recorder), f"{module}:HttpRequest.body")


REQUEST_HOOKS = (
    Replacement("django.core.handlers.wsgi:WSGIHandler.__call__", wsgi.timed_application),
    Replacement("django.core.handlers.asgi:ASGIHandler.__call__", asgi.timed_application),
    Replacement("django.core.handlers.base:BaseHandler.resolve_request", _naming_route),
    Replacement("django.core.handlers.base:BaseHandler.make_view_atomic", _timing_views),
    step("django.core.handlers.asgi:ASGIHandler.read_body", READ),
    step("django.http.request:HttpRequest._load_post_and_files", READ),
    step("django.http.response:JsonResponse.__init__", SERIALISE),
    step("django.template.response:SimpleTemplateResponse.render", SERIALISE),
    Replacement("django.http.response:StreamingHttpResponse.__init__", partial(streaming, "streaming_content")),
)
