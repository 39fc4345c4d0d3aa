"""Requests on a Rig's fake clock, with no framework and no server."""

import contextvars

from pipeinstr.instrument.web import arrival
from pipeinstr.instrument.web.requests import Request, service_of


def serve(bm, handler, route="/a", status=200, wait_ms=None, proxy_wait_ms=None, has_raised=False):
    """`handler` is a function, or a time to work for. The waits came before the application."""

    def run():
        request = Request(service_of(bm._recorder), "GET")
        request.begin()
        request._wait, request._proxy_wait = (ms and ms * 10**6 for ms in (wait_ms, proxy_wait_ms))
        request.name_route(route, None)
        handler() if callable(handler) else bm.work(handler)
        request.status = status
        request.end(has_raised)
        arrival.count_waits(request, request._wait, request._proxy_wait)

    contextvars.Context().run(run)
