from support import SampledRig

from pipeinstr.program import core_wait_probe
from pipeinstr.record.recorder import Recorder


def test_only_the_wait_from_the_first_call_on_counts(monkeypatch):
    bm = SampledRig()
    monkeypatch.setattr(Recorder, "has_real_clock", True)
    monkeypatch.setattr(core_wait_probe, "core_wait_ns", lambda: 10**12 + bm.clock() // 2)
    net = bm.op("net", 100, stage="inference")
    for _ in range(10):
        net()
    assert {finding["code"]: finding["share"] for finding in bm.report().findings}["busy-machine"] == 0.5
