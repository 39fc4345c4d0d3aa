import socket
import struct
import sys
from types import SimpleNamespace

import pytest

from pipeinstr.instrument.web import arrival

NOW = 1_800_000_000


@pytest.mark.parametrize(
    ("header", "ms"),
    [
        (f"t={NOW - 0.25:.3f}", 250),
        (b"%d" % (NOW * 1000 - 250), 250),
        (f"t={NOW * 10**6 - 250_000}", 250),
        (str(NOW * 10**9 - 250_000_000), 250),
        (f"t={NOW + 2}", 0),  # the proxy's clock is ahead
        *((nonsense, None) for nonsense in ("", "t=", "soon", "nan", "inf", "-5", "12", b"\xff")),
    ],
)
def test_x_request_start(monkeypatch, header, ms):
    monkeypatch.setattr(arrival, "time", SimpleNamespace(time=lambda: NOW))
    waited = arrival.proxy_wait_ns(header)
    assert (waited and round(waited / 1e6)) == ms


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux says when a socket last received data")
def test_the_kernels_wait_is_no_longer_than_the_process_has_served():
    connection = SimpleNamespace(getsockopt=lambda *_: bytes(52) + struct.pack("=I", 800))

    def request(served_ms):
        return SimpleNamespace(
            span=SimpleNamespace(start=served_ms * 10**6), service=SimpleNamespace(first_request_ns=0)
        )

    assert [arrival.socket_wait_ns(request(ms), connection) for ms in (5000, 30)] == [800 * 10**6, 30 * 10**6]
    with socket.socket(socket.AF_UNIX) as local:
        assert arrival.socket_wait_ns(request(5000), local) is None
