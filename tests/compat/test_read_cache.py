import asyncio

import numpy as np
import pytest
from support import Rig


@pytest.fixture
def bm():
    return Rig(cache_reads=True)


@pytest.fixture
def read(bm):
    @bm.timeit_with_options(is_read_operation=True)
    def read(source):
        bm.work(10)
        seen.append(source)
        return [len(seen)]

    seen = read.seen = []
    return read


def test_results_are_copies_and_have_no_row(bm, read):
    argument = ["a", {"b": 1}]
    bm.named("predict")(lambda: read(argument).append("changed"))()
    assert bm.paths("self_ms") == {"predict": 10}
    bm.stop_warmup()
    assert read(["a", {"b": 1}]) == [1]
    assert read.seen[0] is argument


def test_keys_tell_types_apart(read):
    values = [1, 1.0, True, [1], (1,), [1.0], {"a": 1}, {"a": 1.0}, "1", b"1"]
    assert [read(value)[0] for value in values * 2] == list(range(1, 11)) * 2


def test_what_cannot_be_keyed_bypasses_the_cache(bm, read):
    loop = []
    loop.append(loop)
    for value in [np.zeros(2), iter("ab"), loop] * 2:
        read(value)
    assert len(read.seen) == 6
    assert "bypassed the read cache" in bm.notes()


def test_a_changed_file_is_read_again(read, tmp_path):
    path = tmp_path / "image"
    path.write_text("old")
    assert [read([str(path)]), read([str(path)]), read(path)] == [[1], [1], [2]]
    path.write_text("newer")
    assert [read([str(path)]), read(path)] == [[3], [4]]


def test_the_latest_128_are_kept(read):
    for number in range(129):
        read(number)
    assert [read(1), read(0)] == [[2], [130]]


def test_coroutines_are_cached_and_generators_refused(bm):
    results = iter(range(5))

    async def fetch():
        return next(results)

    def stream():
        yield

    cached = bm.timeit_with_options(None, True)(fetch)
    assert asyncio.run(cached()) == asyncio.run(cached()) == 0
    with pytest.raises(RuntimeError, match="generator function"):
        bm.timeit_with_options(None, True)(stream)


def test_without_the_flag_a_read_is_an_ordinary_operation():
    bm = Rig()
    bm.op("read", 1, is_read_operation=True)()
    assert bm.paths("calls") == {"read": 1}
