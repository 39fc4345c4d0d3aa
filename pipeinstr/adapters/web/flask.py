"""Flask: requests, their routes and their steps."""

from __future__ import annotations

from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.web.steps import application_made, step, streamed_reply, wsgi_application
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.web.handlers import code_of_view, timed_body, timed_view
from pipeinstr.instrument.web.requests import READ, SERIALISE, running_request, times_requests
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.record.recorder import Recorder


def _naming_route(dispatch: Function, _: Placement) -> Function:
    name = _name_route

    def wrapper(app: Any, *args: Any, **kwargs: Any) -> Any:
        name(app)
        return dispatch(app, *args, **kwargs)

    return disguise(wrapper, dispatch)


def _name_route(app: Any) -> None:
    import flask

    request = running_request()
    if request is not None and not request.is_routed and flask.request and (rule := flask.request.url_rule):
        view = app.view_functions.get(rule.endpoint)
        request.name_route(rule.rule, code_of_view(view, request.method))
        request.handler = view


def _timing_views(ensure_sync: Function, placement: Placement) -> Function:
    """Flask passes every function of the user's through this before it calls it."""
    recorder = placement.recorder

    def change(app: Any, function: Any) -> Any:
        request = running_request()
        if request is None or function is not request.handler:
            return ensure_sync(app, function)
        return ensure_sync(app, timed_view(recorder, function, request.method))

    return disguise(lambda self, func: change(self, func), ensure_sync)


def _timing_stream_with_context(stream_with_context: Function, placement: Placement) -> Function:
    timed = partial(timed_body, placement.recorder)
    return disguise(
        lambda generator_or_function: stream_with_context(timed(generator_or_function)), stream_with_context
    )


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    if not times_requests(recorder):
        return []
    return [
        application_made("flask.app:Flask.__init__"),
        wsgi_application("flask.app:Flask.__call__"),
        Patch("flask.app:Flask.full_dispatch_request", _naming_route),
        Patch("flask.app:Flask.ensure_sync", _timing_views),
        Patch("flask.helpers:stream_with_context", _timing_stream_with_context),
        *(
            step(f"werkzeug.wrappers.request:Request.{name}", READ)
            for name in ("get_data", "get_json", "_load_form_data")
        ),
        step("flask.json.provider:JSONProvider.response", SERIALISE),
        streamed_reply("werkzeug.wrappers.response:Response.__init__", "response"),
    ]
