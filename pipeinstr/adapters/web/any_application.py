"""An ASGI or WSGI application whose framework is unknown, found where a server takes it. It is its own one route."""

from __future__ import annotations

import inspect
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.web.steps import frameworks_in_use
from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.proxy import Proxy
from pipeinstr.instrument.web import asgi, wsgi
from pipeinstr.instrument.web.handlers import timed_body, timed_handler
from pipeinstr.instrument.web.requests import running_request, times_requests
from pipeinstr.instrument.wrappers import Function, disguise, is_kind
from pipeinstr.record.recorder import Recorder

# These serve a process's metrics, which does not make it a service.
_NO_SERVICES = ("prometheus_client", "pipeinstr")
_FRAMEWORKS = ("starlette", "flask", "django")
_UVICORNS_MIDDLEWARE = ("ProxyHeadersMiddleware", "MessageLoggerMiddleware")
_STAND_IN = "_pipeinstr_application"


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    if not times_requests(recorder):
        return []
    target, wrap = {
        "uvicorn": ("uvicorn.config:Config.load", _timing_uvicorns),
        "gunicorn": ("gunicorn.workers.base:Worker.load_wsgi", _timing_gunicorns),
        "werkzeug": ("werkzeug.serving:BaseWSGIServer.__init__", _timing_werkzeugs),
        "wsgiref.simple_server": ("wsgiref.simple_server:WSGIServer.get_app", _timing_wsgirefs),
    }[package.__name__]
    patches = [Patch(target, wrap, in_subclasses=False)]
    if package.__name__ == "gunicorn":
        asgi_worker = "gunicorn.workers.gasgi:ASGIWorker.load_wsgi"
        patches.append(Patch(asgi_worker, _timing_gunicorns_asgi, in_subclasses=False, is_optional=True))
    return patches


def _after(method: Function, change: Function) -> Function:
    """`change` gets the instance, once the method has run."""
    warn, any_error = warn_of_fault, Exception

    def wrapper(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = method(self, *args, **kwargs)
        try:
            change(self)
        except any_error as error:
            warn("time an application's requests", error)
        return result

    return disguise(wrapper, method)


def _timing_uvicorns(load: Function, placement: Placement) -> Function:
    def change(config: Any) -> None:
        holder, attribute = config, "loaded_app"
        while type(inner := getattr(holder, attribute)).__name__ in _UVICORNS_MIDDLEWARE:
            holder, attribute = inner, "app"
        # It has adapted a WSGI or an ASGI 2 application by now, and keeps that as `app`.
        named = getattr(inner, "app", inner) if _package_of(inner) in ("uvicorn", "a2wsgi") else inner
        if _is_unknown(named):
            setattr(holder, attribute, _timed_asgi(placement.recorder, inner, named))

    return _after(load, change)


def _timing_gunicorns(load: Function, placement: Placement) -> Function:
    def change(worker: Any) -> None:
        # Another package's worker may run any kind of application.
        is_wsgi = type(worker).__module__.rpartition(".")[2] in ("sync", "gthread", "ggevent", "geventlet")
        if is_wsgi and _package_of(worker) == "gunicorn" and _is_unknown(worker.wsgi):
            worker.wsgi = _timed_wsgi(placement.recorder, worker.wsgi)

    return _after(load, change)


def _timing_gunicorns_asgi(load: Function, placement: Placement) -> Function:
    def change(worker: Any) -> None:
        if _is_unknown(worker.asgi):
            worker.asgi = _timed_asgi(placement.recorder, worker.asgi, worker.asgi)

    return _after(load, change)


def _timing_werkzeugs(initialise: Function, placement: Placement) -> Function:
    def change(server: Any) -> None:
        # `flask run` may load its application only after this.
        if _is_unknown(server.app) and _package_of(server.app) not in ("flask", "werkzeug"):
            server.app = _timed_wsgi(placement.recorder, server.app)

    return _after(initialise, change)


def _timing_wsgirefs(get_app: Function, placement: Placement) -> Function:
    """It is asked for each request, and making a wrapper costs far more than that."""
    recorder = placement.recorder

    def timed(server: Any, application: Any) -> Any:
        if not _is_unknown(application):
            return application
        known = vars(server).get(_STAND_IN)
        if known is None or known[0] is not application:
            known = vars(server)[_STAND_IN] = application, _timed_wsgi(recorder, application)
        return known[1]

    return disguise(lambda self: timed(self, get_app(self)), get_app)


def _is_unknown(application: Any) -> bool:
    """Beside a known framework's application, any other is taken for middleware around that."""
    if frameworks_in_use or not callable(application) or _package_of(application) in _NO_SERVICES:
        return False
    return not any(_package_of(cls) in _FRAMEWORKS for cls in type(application).__mro__)  # as one that was unpickled


def _package_of(thing: Any) -> str:
    return str(getattr(_named_part(thing), "__module__", "")).partition(".")[0]


def _named_part(application: Any) -> Any:
    while isinstance(application, partial):
        application = application.func
    return application if inspect.isroutine(application) or inspect.isclass(application) else type(application)


def _namer(application: Any) -> Function:
    name = _named_part(application).__qualname__.rpartition("<locals>.")[2]

    def name_request() -> None:
        if (request := running_request()) is not None:
            request.name_route(name, application)

    return name_request


class _StandIn(Proxy):
    """What a server calls in the application's place."""

    def __init__(self, wrapped: Any, call: Function) -> None:
        self._self_call = call


class _WsgiStandIn(_StandIn):
    def __call__(self, environ: Any, start_response: Any) -> Any:
        return self._self_call(None, environ, start_response)


class _AsgiStandIn(_StandIn):
    async def __call__(self, scope: Any, receive: Any, send: Any) -> Any:
        if scope["type"] != "http":
            return await self.__wrapped__(scope, receive, send)
        return await self._self_call(None, scope, receive, send)


def _timed_wsgi(recorder: Recorder, application: Any) -> Any:
    name_request = _namer(application)
    # Calling a class only makes the reply, whose work comes as the server reads it.
    handler: Function = application if inspect.isclass(application) else timed_handler(recorder, application)

    def call(_: None, environ: Any, start_response: Any) -> Any:
        if frameworks_in_use:  # it has made one since, on its first request
            return application(environ, start_response)
        name_request()
        return timed_body(recorder, handler(environ, start_response))

    return _WsgiStandIn(application, wsgi.timed_application(recorder, call))


def _timed_asgi(recorder: Recorder, application: Any, named: Any) -> Any:
    name_request = _namer(named)
    is_async = not inspect.isclass(application) and is_kind(inspect.iscoroutinefunction, application)
    handler: Function = timed_handler(recorder, application, named) if is_async else application

    async def call(_: None, scope: Any, receive: Any, send: Any) -> Any:
        if frameworks_in_use:
            return await application(scope, receive, send)
        name_request()
        return await handler(scope, receive, send)

    return _AsgiStandIn(application, asgi.timed_application(recorder, call))
