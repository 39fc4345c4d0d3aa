"""Random programs on a fake clock: the numbers must add up whatever the shape."""

import pytest
from programs import random_program
from support import Rig


@pytest.mark.parametrize("seed", range(150))
def test_the_numbers_add_up(seed, capsys):
    bm = Rig()
    random_program(bm, seed, concurrent=seed % 2, resets=seed % 5 == 0)
    detail, rows, _ = bm.gather()
    times = {row[3]: row[4] for row in rows}
    if times:
        assert sum(row[4] for row in detail) == pytest.approx(times["Core"])
        assert times["Preprocessing"] + times["Inference"] + times["Postprocessing"] == pytest.approx(times["Core"])
        assert times["Core"] + times["Other"] - times.get("Overlap", 0) == pytest.approx(times["End-to-End"])
    assert all(row[4] >= 0 for row in detail + rows)
    assert all(0 <= own <= total for own, total in bm.paths("self_ms", "total_ms").values())
    bm.collect()
    assert "warning" not in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(150))
def test_every_call_and_millisecond_is_counted_once(seed):
    bm = Rig()
    calls, own_ms = random_program(bm, seed, concurrent=False, resets=False)
    seen_calls, seen_ms = dict.fromkeys(calls, 0), dict.fromkeys(calls, 0)
    for record in bm.report().operations():
        name = record["path"].rpartition(" > ")[2]
        seen_calls[name] += record["calls"]
        seen_ms[name] += record["self_ms"]
    assert seen_calls == calls
    assert seen_ms == {name: own_ms[name] for name in calls}
