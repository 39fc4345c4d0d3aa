"""Reading a file takes memory in proportion to its size."""

import tracemalloc

import pytest

import pipeinstr
from pipeinstr.model import runfile


def test_a_small_file_takes_little_memory(bm, tmp_path):
    bm.op("predict", 1)()
    bm.report().save(tmp_path)
    load, summarize_trace = pipeinstr.load, pipeinstr.summarize_trace
    tracemalloc.start()
    try:
        load(tmp_path)
        summarize_trace(tmp_path / "timeline.json")
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


def test_an_endless_file_is_refused(monkeypatch):
    monkeypatch.setattr(runfile, "MAX_BYTES", 1_000_000)
    with pytest.raises(ValueError, match="limit of 1 MB"):
        pipeinstr.load("/dev/zero")
