"""A client's sleep between two tries, as a row beside theirs."""

from __future__ import annotations

import inspect
from functools import partial
from types import ModuleType
from typing import Any

from pipeinstr.adapters.http.clients import RemoteSite
from pipeinstr.adapters.http.remote_calls import RemoteCall, forget_reply
from pipeinstr.common.forwarding import Forwarding
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.labels import RETRY_WAIT
from pipeinstr.model.roles import Role
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    name = package.__name__
    if name == "urllib3":
        return [Patch("urllib3.util.retry:Retry.sleep", _timing_sleep, in_subclasses=False)]
    if name == "botocore":
        return [Patch("botocore.endpoint:time", _TimeModule, in_aliases=False, is_optional=True)]
    # openai's and anthropic's clients come from one generator. Its older ones sleep in the middle of a method.
    return [
        Patch(f"{name}._base_client:{cls}._sleep_for_retry", _timing_sleep, in_subclasses=False, is_optional=True)
        for cls in ("SyncAPIClient", "AsyncAPIClient")
    ]


def _timing_sleep(sleep: Function, placement: Placement) -> Function:
    sleeping = partial(_Sleeping, _site(placement.recorder, location_of(sleep)))

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with sleeping():
            return sleep(*args, **kwargs)

    async def coroutine_wrapper(*args: Any, **kwargs: Any) -> Any:
        with sleeping():
            return await sleep(*args, **kwargs)

    return disguise(coroutine_wrapper if inspect.iscoroutinefunction(sleep) else wrapper, sleep)


class _TimeModule(Forwarding):
    """`time` as botocore's endpoints see it, which sleep only to retry. The real one stays as it is."""

    def __init__(self, time: ModuleType, placement: Placement) -> None:
        self.__wrapped__ = time
        self._site = _site(placement.recorder, location_of(placement.owner.Endpoint._send_request))

    def sleep(self, seconds: float) -> None:
        with _Sleeping(self._site):
            self.__wrapped__.sleep(seconds)


def _site(recorder: Recorder, location: str) -> Site:
    return RemoteSite(recorder, location, Options(RETRY_WAIT, is_automatic=True, role=Role.RETRY))


class _Sleeping:
    """Where one timed call holds all the tries, this ends the one that failed, and starts the next."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._call = RemoteCall.running(site.recorder)
        self._span: Span | None = None

    def __enter__(self) -> None:
        forget_reply()
        if self._call is not None:
            self._call.fail_try()
            self._call.go_on_as(self._site)
        elif (span := self._site.open((), {})) is not None:
            self._span = span
            span.resume(self)

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        if self._span is not None:
            self._span.suspend(self, False, error)
        elif self._call is not None and error is None:  # or else the error is about to end the sleep with the call
            self._call.go_on_as()
