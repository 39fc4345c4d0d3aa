"""Django, under WSGI and ASGI: requests, their routes and their steps."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from pipeinstr.adapters.web.steps import application_made, asgi_application, step, streamed_reply, wsgi_application
from pipeinstr.hooks.patch import Patch, Patches, Placement, Slot
from pipeinstr.instrument.web.handlers import code_of_view, timed_view
from pipeinstr.instrument.web.requests import READ, SERIALISE, running_request, service_of, times_requests
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder


def _naming_route(resolve: Function, _: Placement) -> Function:
    def named(match: Any) -> Any:
        if (request := running_request()) is not None:
            template = str(match.route).removeprefix("^").removesuffix("$")
            request.name_route(f"/{template}", code_of_view(match.func, request.method))
        return match

    return disguise(lambda self, request: named(resolve(self, request)), resolve)


def _timing_views(make_view_atomic: Function, placement: Placement) -> Function:
    """Django passes each view through this just before it calls it."""
    recorder = placement.recorder

    def timed(view: Any) -> Any:
        request = running_request()
        return view if request is None else timed_view(recorder, view, request.method)

    return disguise(lambda self, view: make_view_atomic(self, timed(view)), make_view_atomic)


def _timing_body_property(body: Any, placement: Placement) -> Any:
    return body.getter(service_of(placement.recorder).timed_step(READ, body.fget))


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    if not times_requests(recorder):
        return []
    return [
        application_made("django.core.handlers.base:BaseHandler.load_middleware"),
        wsgi_application("django.core.handlers.wsgi:WSGIHandler.__call__"),
        asgi_application("django.core.handlers.asgi:ASGIHandler.__call__"),
        Patch("django.core.handlers.base:BaseHandler.resolve_request", _naming_route),
        Patch("django.core.handlers.base:BaseHandler.make_view_atomic", _timing_views),
        step("django.core.handlers.asgi:ASGIHandler.read_body", READ),
        step("django.http.request:HttpRequest._load_post_and_files", READ),
        step("django.http.response:JsonResponse.__init__", SERIALISE),
        step("django.template.response:SimpleTemplateResponse.render", SERIALISE),
        streamed_reply("django.http.response:StreamingHttpResponse.__init__", "streaming_content"),
        Patch(
            "django.http.request:HttpRequest",
            _timing_body_property,
            in_subclasses=False,
            find=lambda cls: [Slot(cls, "body")],
        ),
    ]
