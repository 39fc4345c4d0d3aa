"""The lines that the findings on a service's remote calls point at."""

from contextlib import suppress

import pytest
from requests_rig import serve
from support import SampledRig

from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.wrappers import timed_function
from pipeinstr.model.roles import Role


@pytest.mark.parametrize(("code", "replies"), [("retries", [0, 1]), ("remote-wait", [1, 1])])
def test_a_finding_points_at_the_call_and_not_at_the_handler(code, replies):
    bm = SampledRig()

    def timed(name, role, function, location=""):
        return timed_function(Site(bm._recorder, location, Options(name, role=role)), function)

    post = timed("POST host", Role.REMOTE, lambda reply: (bm.wait(20), 1 / reply))
    sleep = timed("wait to retry", Role.RETRY, lambda: bm.wait(200))

    def ask(reply):
        post(reply)

    def handler():
        for reply in replies:
            with suppress(ZeroDivisionError):
                ask(reply)
                continue
            sleep()

    for _ in range(10):
        serve(bm, timed("handler", Role.HANDLER, handler, location_of(handler)))
    [finding] = [finding for finding in bm.report().findings if finding["code"] == code]
    line = ask.__code__.co_firstlineno + 1
    assert finding["location"] == f"{__file__}:{line}"
    assert f" in ask (test_remote_findings.py:{line})" in finding["text"]
