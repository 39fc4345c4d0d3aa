import sys

import pytest
from simulated_device import simulated_torch
from support import Rig

from pipeinstr.devices import metal


@pytest.fixture
def machine(monkeypatch):
    """Gives a Rig, and a simulated device on its clock."""

    def make(kind="cuda", count=1, rig=Rig, **settings):
        monkeypatch.delitem(sys.modules, "torch", raising=False)
        bm = rig(**settings)
        torch = simulated_torch(bm.clock, kind, count)
        monkeypatch.setitem(sys.modules, "torch", torch)
        if kind == "mps":
            monkeypatch.setattr(sys, "platform", "darwin")
            monkeypatch.setattr(metal, "_loader", torch.mps.loader)
            monkeypatch.setattr(metal, "_is_inherited", False)
        return bm, getattr(torch, kind.split()[-1])

    return make
