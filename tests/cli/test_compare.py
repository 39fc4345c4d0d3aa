import json
import random
import statistics
from collections import Counter

import pytest
from support import Rig, run_python, table_rows

from pipeinstr.analysis.compare.gate import Verdict, verdict_on
from pipeinstr.analysis.compare.ratios import Ratio, ratio_of_means, student_t


def launches(folder, scales, batch=2, **steps):
    for number, scale in enumerate(scales):
        bm = Rig()
        inside = [bm.op(name, ms * scale, stage="inference" if name == "net" else None) for name, ms in steps.items()]
        bm.op("predict", 0, *inside, items=batch)()
        bm.report().save(folder / f"launch-{number}")


def compare(tmp_path, *options, code):
    return run_python("-m", "pipeinstr", "compare", tmp_path / "base", tmp_path / "new", *options, code=code)


@pytest.mark.subprocess
def test_slower_names_the_operation(tmp_path):
    launches(tmp_path / "base", [0.99, 1, 1.01], pad=2, net=10, post=2)
    launches(tmp_path / "new", [0.99, 1, 1.01], net=10, post=8, log=1)
    printed = compare(tmp_path, code=1).stdout
    assert table_rows(printed, "Stages")[0] == ["End-to-End", 7, 9.5, 2.5, 1.36, 1.33, 1.39]
    assert [(row[0], row[3], row[-1]) for row in table_rows(printed, "Operations")] == [
        ("post", 3, ""),
        ("pad", -1, "removed"),
        ("log", 0.5, "added"),
        ("net", 0, ""),
    ]
    assert "largest rise is in post: 3.00 ms" in " ".join(printed.split())
    assert "Warning" not in printed
    assert (
        json.loads(compare(tmp_path, "--threshold", 50, "--format", "json", code=0).stdout)["verdict"]
        == "same or faster"
    )


@pytest.mark.subprocess
def test_one_launch_a_side_is_inconclusive(tmp_path):
    launches(tmp_path / "base", [1], net=10)
    launches(tmp_path / "new", [1], net=30)
    for side in ("base", "new"):
        (tmp_path / side / "run.json").write_text((tmp_path / side / "launch-0/run.json").read_text())
    printed = compare(tmp_path, code=3).stdout
    assert table_rows(printed, "Stages")[0][4:] == [3, "", ""]
    assert "pipeinstr ab" in " ".join(printed.split())


@pytest.mark.subprocess
def test_moved_lines_do_no_harm_and_other_conditions_are_warned_of(tmp_path):
    launches(tmp_path / "base", [1, 1], net=10)
    launches(tmp_path / "new", [1, 1], batch=4, net=10)
    for path in tmp_path.glob("new/*/run.json"):
        run = json.loads(path.read_text().replace("support.py:", "moved.py:1"))
        run["shards"][0]["process"].update(cpu="Other CPU", threads={"torch": 9}, versions={"python": "4"})
        path.write_text(json.dumps(run))
    result = json.loads(compare(tmp_path, "--format", "json", code=0).stdout)
    assert result["added"] == result["removed"] == []
    differences = [note.partition("differ in ")[2].partition(" (")[0] for note in result["notes"]]
    assert differences == ["machine", "versions", "thread counts", "batch size", "instances"]


@pytest.mark.subprocess
def test_no_launch_is_quietly_on_both_sides(tmp_path):
    launches(tmp_path, [1, 1], net=10)
    launches(tmp_path / "new", [1, 1], net=12)
    printed = run_python("-m", "pipeinstr", "compare", tmp_path, tmp_path / "new", code=1).stdout
    assert table_rows(printed, "Stages")[0][4] == 1.2
    assert (
        "some launches are on both sides" in run_python("-m", "pipeinstr", "compare", tmp_path, tmp_path, code=3).stdout
    )


@pytest.mark.subprocess
def test_refusals(tmp_path):
    launches(tmp_path / "base", [1], net=10)
    assert "No such file" in compare(tmp_path, code=2).stderr
    Rig().report().save(tmp_path / "new")
    assert "no measured calls" in compare(tmp_path, code=2).stderr
    assert "expected a number" in compare(tmp_path, "--threshold", "nan", code=2).stderr


@pytest.mark.parametrize(
    ("ratio", "verdict"),
    [((1.06, 1.01, 1.1), "slower"), ((1.03, 1.01, 1.05), "same or faster"), ((0.5, 0.4, 0.6), "same or faster")]
    + [((1.04, 1.01, 1.07), "inconclusive"), ((1.2, 0.99, 1.4), "inconclusive")],
)
def test_verdicts(ratio, verdict):
    assert verdict_on(Ratio(*ratio), 0.05).value == verdict


def test_critical_values():
    assert [student_t(n) for n in (1, 2, 5, 10, 120)] == pytest.approx([12.706, 4.303, 2.571, 2.228, 1.980], abs=0.002)


def test_it_does_not_cry_wolf():
    rng = random.Random(0)

    def side(mean):
        luck = [mean * rng.gauss(1, 0.02) for _ in range(6)]
        return [statistics.fmean(launch * rng.gauss(1, 0.05) for _ in range(20)) for launch in luck]

    same, slower = (
        Counter(verdict_on(ratio_of_means(side(1), side(new)), 0.05) for _ in range(1000)) for new in (1, 1.15)
    )
    assert same[Verdict.SLOWER] < 20
    assert slower[Verdict.SLOWER] >= 950


@pytest.mark.parametrize(("own", "post", "culprit"), [(0, 4, "post: 3.00"), (5, 1, "Detector: 5.00")])
@pytest.mark.subprocess
def test_an_operation_that_only_moved_is_not_blamed(tmp_path, own, post, culprit):
    launches(tmp_path / "base", [1, 1], batch=1, net=10, post=1)
    for number in range(2):
        bm = Rig()
        bm.op("predict", 0, bm.op("Detector", own, bm.op("net", 10, stage="inference")), bm.op("post", post))()
        bm.op("health", 1)()
        bm.report().save(tmp_path / f"new/{number}")
    printed = " ".join(compare(tmp_path, code=1).stdout.split())
    assert f"largest rise is in {culprit}" in printed
    assert "Not compared, since only the new side has it: health" in printed
