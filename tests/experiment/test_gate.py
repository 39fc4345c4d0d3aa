import json
import re
import runpy
import shlex
import signal
import sys
from contextlib import suppress

import pytest
from support import FAKE_TIME, ROOT, Rig, SampledRig, run_python, started, wait_until, write_script

from pipeinstr.analysis.compare.gate import Gate, Rules, Verdict
from pipeinstr.analysis.compare.matching import Launch
from pipeinstr.analysis.compare.ratios import has_share_risen
from pipeinstr.experiment.commands import split_command
from pipeinstr.instrument.web.requests import Request, service_of
from pipeinstr.render.comparison import verdict_line
from pipeinstr.render.formats import render_gate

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
        path, bm = write_script(tmp_path / name, "\n" * blank_lines, program), SampledRig()
        runpy.run_path(str(path), {"bm": bm, "MS": ms})
        return [Launch(bm.report()._run)] * 2

    base = launch("a.py", 0, 2)
    assert Gate(base, launch("b.py", 2, 2), Rules()).verdict is Verdict.SAME_OR_FASTER
    slower = Gate(base, launch("c.py", 2, 6), Rules())
    assert [(c.added, c.removed) for c in slower.comparisons] == [([], [])] * 2
    assert "largest rise is in tidy (sampled): 4.00 ms" in verdict_line(slower)


def looping(tmp_path, program, name="a.py"):
    path, bm = write_script(tmp_path / name, program), SampledRig()
    runpy.run_path(str(path), {"bm": bm})
    return [Launch(bm.report()._run)] * 2


NET = 'net = bm.named("net", "inference")(bm.work)\n'
WARM_UP, SHORT, LONG = (f"for _ in range({n}):\n    net({ms})\n" for n, ms in ((3, 40), (50, 5), (20, 30)))


@pytest.mark.parametrize(("loops", "added"), [(WARM_UP + SHORT + LONG, 1), (LONG + SHORT, 0)], ids=["added", "swapped"])
def test_loops_over_one_model_are_told_apart(tmp_path, loops, added):
    found = Gate(looping(tmp_path, NET + SHORT + LONG), looping(tmp_path, NET + loops, "b.py"), Rules())
    assert [check.ratio.estimate for check in found.checks if check.match] == pytest.approx([1, 1])
    assert len(found.matching.added) == added


def failing(name, wrapped=False, share=0.5):
    """A program that catches what its model raises."""
    bm, fails = Rig(), iter(number < 100 * share for number in range(100))
    net = bm.op(name, 0, lambda: 1 / (not next(fails)), lambda: bm.work(10), stage="inference")
    step = bm.op("wrapper", 0, net) if wrapped else net
    for _ in range(100):
        with bm.span("predict"), suppress(ZeroDivisionError):
            step()
    return [Launch(bm.report()._run)] * 2


@pytest.mark.parametrize("change", [{"name": "net"}, {"name": "net_v2"}, {"name": "net", "wrapped": True}])
def test_caught_errors_count_though_their_operation_was_renamed_or_moved(change):
    assert Gate(failing("net", share=0), failing(**change), Rules()).verdict is Verdict.MORE_ERRORS
    assert Gate(failing("net"), failing(**change), Rules()).verdict is Verdict.SAME_OR_FASTER


def test_the_threshold_lets_no_errors_through():
    assert Gate(failing("net", share=0.4), failing("net", share=0.7), Rules(threshold=1)).verdict is Verdict.MORE_ERRORS


@pytest.mark.parametrize("route", ["/predict", "/gone"])
def test_requests_that_no_longer_reach_the_model_do_not_pass(route):
    def serving(route, has_model):
        bm = SampledRig()
        request = Request(service_of(bm._recorder), "POST")
        request.begin()
        request.name_route(route, None)
        bm.op("net", 20, stage="inference")() if has_model else bm.work(1)
        request.end()
        return [Launch(bm.report()._run)] * 4

    found = Gate(serving("/predict", True), serving(route, False), Rules(max_pairs=30))
    assert (found.verdict, found.is_clear) == (Verdict.INCONCLUSIVE, True)
    assert "no longer reach a model" in verdict_line(found)


def test_a_pass_names_what_it_could_not_judge():
    line = verdict_line(gate({"embed": BASE["embed"], "search_v2": [30] * 10}))
    assert line.endswith("Not judged, since the new side lacks it: search.")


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
    assert SIMULATION["simulate"](SIMULATION["in_pairs"], trials, 0, noise, entries)[0]["slower"] <= 0.02


@pytest.mark.parametrize("entries", [1, 3])
def test_pairs_catch_a_slowdown(entries):
    assert SIMULATION["simulate"](SIMULATION["in_pairs"], 100, 0.15, 0.05, entries)[0]["slower"] >= 0.95


@pytest.mark.parametrize("entries", [1, 10])
def test_sets_do_not_cry_wolf_on_a_drifting_machine(entries):
    assert SIMULATION["simulate"](SIMULATION["one_after_the_other"], 1000, 0, 0.05, entries)[0]["slower"] < 0.05


@pytest.mark.parametrize(("slowdown", "noise", "caught"), [(0.15, 0.05, 0.55), (0.3, 0.05, 0.95)])
def test_sets_still_catch_a_slowdown(slowdown, noise, caught):
    assert SIMULATION["simulate"](SIMULATION["one_after_the_other"], 500, slowdown, noise)[0]["slower"] >= caught


def sets_of(scales, new_ms, starts=range(12)):
    base, new = (side({"embed": [ms]}, scales) for ms in (100, new_ms))
    for launch, start in zip(base + new, starts, strict=True):
        launch.run.started_ns = start
    return Gate(base, new, Rules())


STEADY, UNSTEADY = (0.99, 1, 1.01) * 2, (0.96, 1, 1.04) * 2


def test_a_rise_that_drift_could_explain_is_inconclusive():
    line = verdict_line(sets_of(UNSTEADY, 109))
    assert line.startswith("Verdict: inconclusive.") and "may have drifted" in line
    assert sets_of(UNSTEADY, 115).verdict is sets_of(STEADY, 107).verdict is Verdict.SLOWER


def test_a_lesser_entry_point_whose_rise_may_be_drift_does_not_pass():
    base, new = (
        [side({"embed": [1000], "search": [ms * x]}, [1])[0] for x in (0.97, 1, 1.03) * 2] for ms in (100, 108)
    )
    found = Gate(base, new, Rules())
    assert (found.verdict, found.deciding.name) == (Verdict.INCONCLUSIVE, "search")


@pytest.mark.parametrize(
    ("scales", "new_ms", "word"), [(STEADY, 50, "faster"), (STEADY, 95, "same"), (UNSTEADY, 90.5, "same")]
)
def test_faster_takes_a_whole_interval_past_the_threshold(scales, new_ms, word):
    found = sets_of(scales, new_ms)
    assert verdict_line(found).startswith(f"Verdict: {word}.")
    assert ("That is 2.00 times as fast (1.98 to 2.02)." in verdict_line(found)) == (word == "faster")
    data = json.loads(render_gate(found, ("a", "b"), "json"))
    assert (data["verdict"], data["faster"]) == ("same or faster", word == "faster")


def test_pairs_go_on_until_a_large_gain_shows():
    assert SIMULATION["simulate"](SIMULATION["in_pairs"], 100, -0.2)[0]["faster"] >= 0.95


def test_pairs_catch_a_slowdown_outside_the_entry_points():
    assert SIMULATION["simulate"](SIMULATION["in_pairs"], 100, 0.15, script="rest")[0]["slower"] >= 0.85


def test_saved_launches_that_took_turns_need_no_margin_for_drift():
    assert sets_of(UNSTEADY, 109, starts=[0, 3, 4, 7, 8, 11, 1, 2, 5, 6, 9, 10]).verdict is Verdict.SLOWER


PROGRAM = """
import sys
benchmark._recorder.clock = time.perf_counter_ns  # it was started before the clock was faked
print(sys.argv[1], file=open("order.txt", "a"))
print("at", time.time_ns(), "\\nlabel", sys.argv[1])
print(sys.argv[1], file=sys.stderr)
if sys.argv[1] == "fail": raise KeyError("no model")
if sys.argv[1] == "hang": time.sleep(60)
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
    assert json.loads(done.stdout)["output_difference"] == {"only_in_base": 1, "only_in_new": 1, "first_line": 2}
    assert "label" not in done.stdout + done.stderr
    assert re.search(r"label 12\n+12\n", (tmp_path / "out/new/launch-1/output.log").read_text())
    assert "4 of at most 30" in done.stderr
    order = (tmp_path / "order.txt").read_text().splitlines()
    assert [sorted(order[at : at + 2]) for at in range(0, len(order), 2)] == [["10 $HOME", "12"]] * 4
    assert sorted(order[::2]) == ["10 $HOME"] * 2 + ["12"] * 2
    printed = ab("10", "10", "-o", "out", "--max-pairs", 2, code=0).stdout
    assert "Verdict: same." in printed and "differs" not in printed
    assert sorted(path.name for path in (tmp_path / "out/new").iterdir()) == ["launch-1", "launch-2"]


@pytest.mark.subprocess
def test_ab_says_why_it_cannot_go_on(ab, tmp_path):
    assert "command failed, with exit code 1: KeyError: 'no model'" in ab("fail", "fail", code=2).stderr
    assert "nothing was measured in the" in ab("idle", "idle", code=2).stderr
    assert "expected mean, p99" in ab("1", "1", "--metric", "p50", code=2).stderr
    assert not (tmp_path / "pipeinstr-out").exists()


@pytest.mark.parametrize(
    ("command", "cause"),
    [("", "empty"), ("'", "cannot split"), ("A=1 python", "`env`")]
    + [(command, "a shell") for command in ("env a | b", "cd a && b", "env a >log", "env a 2>&1", "env a; b")],
)
def test_ab_refuses_what_needs_a_shell(command, cause):
    with pytest.raises(ValueError, match=cause):
        split_command(command)


def test_a_quoted_operator_is_an_argument():
    assert split_command(r"""env "a | b" '>' \; x=1&y""") == ["env", "a | b", ">", ";", "x=1&y"]


@pytest.mark.subprocess
def test_ctrl_c_gives_no_verdict_and_a_users_files_stay(ab, tmp_path):
    theirs = [
        tmp_path / "out" / side / "launch-1" / name for side in ("base", "new") for name in ("run.json", "output.log")
    ]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    commands = [shlex.join([sys.executable, "program.py", argument]) for argument in ("10", "hang")]
    with started("-m", "pipeinstr", "ab", "-o", "out", *commands, cwd=tmp_path) as process:
        wait_until(lambda: (tmp_path / "order.txt").exists() and "hang" in (tmp_path / "order.txt").read_text())
        process.send_signal(signal.SIGINT)
        printed, said = process.communicate()
    assert (process.returncode, printed) == (130, "")
    assert said.endswith("interrupted after 0 pairs, so there is no verdict.\n")
    assert [path.read_text() for path in theirs] == ["mine"] * 4
