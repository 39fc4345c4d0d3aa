import json
import runpy
import shlex
import sys

import pytest
from support import FAKE_TIME, ROOT, Rig, SampledRig, run_python, write_script

from pipeinstr.analysis.gate import Gate, Rules, Verdict
from pipeinstr.analysis.matching import Launch
from pipeinstr.analysis.ratios import has_share_risen
from pipeinstr.instrument.web.requests import Request, service_of
from pipeinstr.render.comparison import render_gate, verdict_line

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/gate.py"))


def side(calls, scales=(0.99, 1, 1.01)):
    """`calls` gives each entry point's times in ms. One that is negative raises."""
    launches = []
    for scale in scales:
        bm = Rig()
        for name, times in calls.items():

            @bm.named(name)
            def entry(ms, bm=bm, scale=scale):
                bm.op("net", abs(ms) * scale, stage="inference")()
                if ms < 0:
                    raise ValueError

            for ms in times:
                try:
                    entry(ms)
                except ValueError:
                    continue
        launches.append(Launch(bm.report()._run))
    return launches


BASE = {"embed": [20] * 100, "search": [10] * 10}


def gate(new, **rules):
    return Gate(side(BASE), side(new), Rules(**rules))


def test_a_second_entry_point_that_is_slower_fails():
    line = verdict_line(gate(BASE | {"search": [30] * 10}))
    assert line.startswith("Verdict: slower. End-to-End of search is 3.000 times the base (97.5% interval")
    assert "largest rise is in net: 20.0 ms" in line


def test_an_entry_point_that_overtakes_the_main_one_is_compared_with_itself():
    found = gate(BASE | {"search": [10] * 1000})
    assert [(check.name, check.match.is_main) for check in found.checks] == [("embed", True), ("search", True)]
    assert found.verdict is Verdict.SAME_OR_FASTER


def test_the_tail_counts_only_when_asked_for():
    tail = BASE | {"embed": [17] * 98 + [100] * 2}
    assert gate(tail).verdict is Verdict.SAME_OR_FASTER
    assert verdict_line(gate(tail, metrics=("mean", "p99"))).startswith("Verdict: slower. p99 of embed is 5.0")


def test_calls_that_fail_fast_are_not_faster():
    line = verdict_line(gate(BASE | {"embed": [20, -1] * 50}))
    assert line == "Verdict: more errors. 50.0% of the calls of embed fail, against 0.0% in the base."


@pytest.mark.parametrize(
    ("base", "new", "has_risen"),
    [
        ([(0, 100)], [(50, 100)], True),
        ([(0, 10_000)] * 4, [(30, 10_000)] * 4, True),
        ([(0, 100)] * 6, [(1, 100)] + [(0, 100)] * 5, False),  # chance among calls
        ([(0, 100)] * 6, [(90, 100)] + [(0, 100)] * 5, False),  # one unlucky launch
        ([(50, 100)] * 3, [(50, 100)] * 3, False),
        ([(100, 100)], [(100, 100)], False),
    ],
)
def test_a_clear_rise_in_errors(base, new, has_risen):
    assert has_share_risen(base, new, 0.975) == has_risen


@pytest.mark.parametrize("left_over", [{}, {"embed": [20]}])
def test_a_renamed_main_entry_point_is_still_compared(left_over):
    found = gate({"embed_v2": [40] * 100, "search": [10] * 10} | left_over)
    assert (found.verdict, found.deciding.name) == (Verdict.SLOWER, "embed, now embed_v2")


def test_only_a_main_entry_point_can_be_inconclusive():
    noisy = [side(BASE | {"search": [ms] * 10}, [1])[0] for ms in (5, 10, 30)]
    found = Gate(side(BASE), noisy, Rules())
    assert found.verdict is Verdict.SAME_OR_FASTER
    assert verdict_line(found).endswith("Perhaps slower, but too noisy to tell: search.")


def test_loops_and_sampled_rows_are_matched_after_their_lines_move(tmp_path):
    program = """
    def tidy(): bm.work(MS)
    net, other = bm.op("net", 50, stage="inference"), bm.op("other", 1, stage="inference")
    for _ in range(20):
        net()
    for _ in range(20):
        tidy()
        other()
    """

    def launch(name, blank_lines, ms):
        bm, path = SampledRig(), write_script(tmp_path / name, "\n" * blank_lines, program)
        runpy.run_path(str(path), {"bm": bm, "MS": ms})
        return [Launch(bm.report()._run)] * 2

    base = launch("a.py", 0, 2)
    assert Gate(base, launch("b.py", 2, 2), Rules()).verdict is Verdict.SAME_OR_FASTER
    slower = Gate(base, launch("c.py", 2, 6), Rules())
    assert [(c.added, c.removed) for c in slower.comparisons] == [([], [])] * 2
    assert "largest rise is in tidy (sampled): 4.00 ms" in verdict_line(slower)


def test_against_timed_calls_alone_a_request_is_its_decorated_handler():
    bm = SampledRig()
    request = Request(service_of(bm._recorder), "GET")
    request.begin()
    request.name_route("/", None)
    bm.work(100)
    bm.op("embed", 0, bm.op("net", 20, stage="inference"))()
    request.end()
    found = Gate(side({"embed": [20]}), [Launch(bm.report()._run)] * 2, Rules())
    assert [(check.name, round(check.new)) for check in found.checks] == [("embed", 20)]


def test_markdown_mentions_nobody():
    launches = side({"@octocat fixes #12, GH-3 and a/b#4": [1]})
    text = render_gate(Gate(launches, launches, Rules()), ("a", "b"), "markdown")
    assert "@<!---->octocat fixes #<!---->12, GH-<!---->3 and a/b#<!---->4" in text
    assert not [word for word in ("@octocat", "#12", "GH-3") if word in text]


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "entries", "trials"), [(0.05, 1, 250), (0.28, 1, 200), (0.28, 4, 100)])
def test_pairs_do_not_cry_wolf_on_a_drifting_machine(noise, entries, trials):
    assert SIMULATION["simulate"](SIMULATION["in_pairs"], trials, 0, noise, entries)[0]["slower"] < 0.02


@pytest.mark.parametrize("entries", [1, 3])
def test_pairs_catch_a_slowdown(entries):
    assert SIMULATION["simulate"](SIMULATION["in_pairs"], 100, 0.15, 0.05, entries)[0]["slower"] >= 0.95


PROGRAM = """
import sys
benchmark._recorder.clock = time.perf_counter_ns  # it was started before the clock was faked
print(sys.argv[1], file=open("order.txt", "a"))
if sys.argv[1] == "fail": raise KeyError("no model")
if sys.argv[1] != "idle":
    benchmark.timeit_with_options("net", stage="inference")(work)(int(sys.argv[1].split()[0]))
"""


@pytest.fixture
def ab(tmp_path):
    write_script(tmp_path / "program.py", FAKE_TIME, PROGRAM)

    def run(base, new, *options, code):
        commands = [shlex.join([sys.executable, "program.py", argument]) for argument in (base, new)]
        return run_python("-m", "pipeinstr", "ab", *options, *commands, cwd=tmp_path, code=code)

    return run


@pytest.mark.slow
@pytest.mark.subprocess
def test_ab_stops_once_it_is_clear(ab, tmp_path):
    done = ab("10 $HOME", "12", "-o", "out", "--format", "json", code=1)
    assert json.loads(done.stdout)["checks"][0]["ratio"] == pytest.approx(1.2)
    assert "4 of at most 30" in done.stderr
    order = (tmp_path / "order.txt").read_text().splitlines()
    assert [sorted(order[at : at + 2]) for at in range(0, len(order), 2)] == [["10 $HOME", "12"]] * 4
    assert sorted(order[::2]) == ["10 $HOME"] * 2 + ["12"] * 2
    ab("10", "10", "-o", "out", "--max-pairs", 2, code=0)
    assert sorted(path.name for path in (tmp_path / "out/new").iterdir()) == ["launch-1", "launch-2"]


@pytest.mark.subprocess
def test_ab_says_why_it_cannot_go_on(ab, tmp_path):
    assert "command failed, with exit code 1: KeyError: 'no model'" in ab("fail", "fail", code=2).stderr
    assert "nothing was measured in the" in ab("idle", "idle", code=2).stderr
    assert "expected mean, p99" in ab("1", "1", "--metric", "p50", code=2).stderr
    for command, cause in [("", "empty"), ("'", "cannot split"), ("A=1 python", "`env`"), ("env a | b", "a shell")]:
        assert cause in run_python("-m", "pipeinstr", "ab", command, "env", cwd=tmp_path, code=2).stderr
    assert not (tmp_path / "pipeinstr-out").exists()
