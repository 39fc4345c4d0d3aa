import itertools
import json
import runpy
import sys

import pytest
from support import ROOT, Rig, SampledRig, write_script

from pipeinstr.analysis.compare.gate import Gate, Rules, Verdict
from pipeinstr.analysis.compare.matching import Launch
from pipeinstr.analysis.compare.whole_work import is_measured
from pipeinstr.instrument.web.requests import Request, service_of
from pipeinstr.render.comparison import gate_notes, verdict_line
from pipeinstr.render.formats import render_gate
from pipeinstr.report import read_run

SCRIPT = """
net, index = bm.named("net", "inference")(bm.work), bm.named("index")(bm.work)
def read_inputs(): bm.work(read)
def write_results(): bm.work(write)
if imports:
    import slow_library
index(build)
read_inputs()
for number in range(passes):
    net(model if number else first or model)
write_results()
"""
USUAL = {"imports": 0, "build": 50, "read": 50, "passes": 10, "first": 0, "model": 20, "write": 50}


@pytest.fixture
def side(tmp_path, monkeypatch):
    numbers = itertools.count()

    def launches(source=SCRIPT, rig=SampledRig, warmup=0, **changes):
        path, settings = write_script(tmp_path / f"script_{next(numbers)}.py", source), USUAL | changes
        bm = rig(warmup=warmup)
        if settings["imports"]:
            (installed := tmp_path / "site-packages").mkdir()
            write_script(installed / "slow_library.py", f"import builtins\nbuiltins.slowly({settings['imports']})")
            monkeypatch.setattr("builtins.slowly", bm.work, raising=False)
            monkeypatch.syspath_prepend(installed)
        runpy.run_path(str(path), {"bm": bm, **settings})
        sys.modules.pop("slow_library", None)
        return [Launch(bm.report()._run)] * 4

    return launches


def line(base, new, **rules):
    return verdict_line(Gate(base, new, Rules(**rules)))


@pytest.mark.parametrize(
    ("step", "row"), [("write", "write_results (sampled)"), ("read", "read_inputs (sampled)"), ("build", "index")]
)
@pytest.mark.parametrize("passes", [1, 10])
def test_work_outside_the_entry_point_fails_and_is_named(side, step, row, passes):
    said = line(side(passes=passes), side(passes=passes, **{step: 250}))
    assert said.startswith("Verdict: slower.")
    assert f"The largest rise is in {row}: 200 ms" in said


def test_the_rows_add_up_to_the_whole_work(side):
    gate = Gate(side(), side(passes=20, write=900), Rules())
    rows, check = gate.whole_work.rows(gate.rules.ratio_of), gate.deciding
    assert (sum(row.base for row in rows), sum(row.new for row in rows)) == pytest.approx((check.base, check.new))
    assert (check.base, check.new, rows[0].name) == (700, 1400, "write_results (sampled)")


@pytest.mark.parametrize("change", [{"passes": 40}, {"passes": 40, "read": 200, "write": 200}, {"passes": 2}])
def test_a_longer_or_shorter_input_is_neither_slower_nor_faster(side, change):
    said = line(side(), side(**change))
    assert said.startswith("Verdict: same.")
    assert ("the base's whole work is counted 4.00 times" in said) == (change["passes"] == 40)


def test_a_shorter_input_does_not_hide_more_work(side):
    assert "largest rise is in write_results" in line(side(), side(passes=5, write=500))


def test_less_work_outside_the_entry_point_is_faster(side):
    assert line(side(write=400), side()).startswith("Verdict: faster. The whole work is 0.500 times the base")


def test_a_gain_in_the_loop_that_set_up_more_than_pays_for_fails(side):
    assert "largest rise is in index" in line(side(), side(model=10, build=500))


def test_a_rise_that_samples_cannot_resolve_passes(side):
    small = {"build": 1, "read": 10, "model": 1}
    assert line(side(**small, write=10), side(**small, write=18)).startswith("Verdict: same.")


def test_slower_imports_are_reported_and_pass(side):
    said = line(side(), side(imports=300))
    assert said.startswith("Verdict: same.")
    assert said.endswith("Start-up went from 0 ms to 300 ms, which is not judged.")


def test_warm_up_is_start_up(side):
    said = line(side(warmup=1), side(warmup=1, first=1020))
    assert said.startswith("Verdict: same.")
    assert "Start-up went from 70 ms to 1.07 s" in said


def test_the_tail_alone_leaves_the_whole_work_out(side):
    assert line(side(), side(write=500), metrics=("p99",)).startswith("Verdict: same.")


NO_TIMED_CALL = "def read(): bm.work(100)\ndef convert(): bm.work(write)\nread()\nconvert()"


@pytest.mark.parametrize("format", ["text", "markdown", "csv", "json", "html"])
def test_a_script_with_no_timed_call(side, format):
    base, new = side(NO_TIMED_CALL, write=300), side(NO_TIMED_CALL, write=600)
    assert is_measured(base[0])
    gate = Gate(base, new, Rules(max_pairs=30))
    assert (gate.verdict, gate.is_clear) == (Verdict.SLOWER, True)
    assert "convert (sampled)" in render_gate(gate, ("a", "b"), format)


def test_a_script_that_no_longer_calls_its_model_does_not_pass(side):
    said = line(side(), side(NO_TIMED_CALL))
    assert said.startswith("Verdict: inconclusive.") and "makes no timed call" in said


def test_launches_with_nothing_in_common_are_refused(side):
    with pytest.raises(ValueError, match="no timed call"):
        line(side(rig=Rig), side(NO_TIMED_CALL))


def test_without_samples_imports_would_pass_for_work(side):
    assert line(side(rig=Rig), side(write=500)).startswith("Verdict: same.")
    base, new = side(), side(write=500)
    new[0].run.auto, new[0].run.shards[0].whole_run.sampler = True, ""
    gate = Gate(base, new, Rules())
    assert (gate.verdict, gate.start_up) == (Verdict.SAME_OR_FASTER, None)
    assert any(note.startswith("Only entry points are judged") for note in gate_notes(gate))


def test_a_service_is_judged_by_its_routes():
    def serving(rest_ms):
        bm = SampledRig()
        request = Request(service_of(bm._recorder), "GET")
        request.begin()
        request.name_route("/", None)
        bm.op("net", 20, stage="inference")()
        request.end()
        bm.work(rest_ms)
        return [Launch(bm.report()._run)] * 2

    gate = Gate(serving(10), serving(900), Rules())
    assert (gate.verdict, gate.whole_work) == (Verdict.SAME_OR_FASTER, None)


@pytest.mark.parametrize(("format", "metrics"), [(1, {"mean"}), (2, {"mean", "work"})])
def test_saved_runs_of_every_format(format, metrics):
    launches = [Launch(read_run(ROOT / f"tests/samples/format-{format}/run.json"))] * 2
    data = json.loads(render_gate(Gate(launches, launches, Rules()), ("a", "b"), "json"))
    assert data["verdict"] == "same or faster"
    assert {check["metric"] for check in data["checks"]} - {"errors"} == metrics
