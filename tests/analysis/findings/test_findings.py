"""The rules that need no library. tests/adapters/test_evidence.py has the others."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from support import SampledRig

from pipeinstr.analysis.costs import Cost
from pipeinstr.analysis.entries.account import WORKERS, Runner
from pipeinstr.analysis.findings import Case
from pipeinstr.analysis.findings.waiting import starved
from pipeinstr.analysis.overview import Overview
from pipeinstr.model import evidence
from pipeinstr.model.roles import Role
from pipeinstr.model.stacks import OWN, Place
from pipeinstr.model.tree import descend
from pipeinstr.report import Report


def texts(report):
    return {finding["code"]: finding["text"] for finding in report.findings}


def count_tokens(bm, **more):
    for name, amount in {"real tokens": 45, "padded tokens": 100, **more}.items():
        bm.count(name, amount)


def test_findings_are_ranked_by_likely_saving_and_in_the_notes(bm):
    net = bm.op("net", 8, lambda: count_tokens(bm, **{"empty batch slots": 6}), stage="inference", items=2)
    bm.op("predict", 2, net)()
    findings = bm.report().findings
    assert [(finding["code"], finding["share"]) for finding in findings] == [
        ("padding", pytest.approx(0.8 * 0.55)),
        ("small-batches", pytest.approx(0.8)),
        ("untimed", pytest.approx(0.2)),
    ]
    assert all(finding["text"] in bm.report().notes for finding in findings)
    assert all(list(finding) == ["code", "text", "share", "location", "remedy", "gain"] for finding in findings)
    assert "hold 2.0 inputs on average, and 75% of the slots" in findings[1]["text"]
    assert "are padding (55 of 100)" in findings[0]["text"]


def test_a_cold_first_call(bm):
    for ms in (50, 5, 5, 5):
        bm.op("predict", 0, bm.op("net", ms, stage="inference"))()
    assert "cold first call of predict took 50.0 ms, 10.0 times the median" in texts(bm.report())["cold-start"]


def test_a_large_other_and_the_most_that_a_model_could_gain(bm):
    bm.op("predict", 3, bm.op("pre", 5), bm.op("net", 2, stage="inference"))()
    assert "Other is 30% of End-to-End" in texts(bm.report())["untimed"]
    assert "A faster model would save at most 20%" in bm.report().verdict


def test_time_between_the_calls_is_untimed(bm):
    predict = bm.op("predict", 0, bm.op("net", 6, stage="inference"))
    for gap in (0, 6, 6, 6):
        bm.clock.work(gap)
        predict()
    assert "No timed call covers 43%" in texts(bm.report())["untimed"]


@pytest.mark.parametrize(("ms", "is_shown"), [(1, False), (30, True)])
def test_a_finding_that_cannot_matter_stays_out_of_the_brief_report(bm, capsys, ms, is_shown):
    bm.op("predict", 0, bm.op("pre", 100), bm.op("net", ms, lambda: count_tokens(bm), stage="inference"))()
    assert "padding" in texts(bm.report())
    bm.collect()
    assert ("are padding" in capsys.readouterr().err) == is_shown


def test_more_threads_than_cores(bm):
    bm.op("predict", 0, bm.op("net", 2, stage="inference"))()
    run = bm.report()._run
    [shard] = run.shards
    shard.process = replace(shard.process, cores=4, threads={"torch": 4})
    assert Report(run).notes == []
    run.shards.append(replace(shard, id="another"))
    [note] = Report(run).notes
    assert note.startswith("8 compute threads in 2 processes share 4 cores")
    assert note.endswith("to 2.")


@pytest.mark.parametrize(("collecting_ms", "codes"), [(1, []), (20, ["gc"])])
def test_garbage_collection(bm, collecting_ms, codes):
    bm.op("predict", 0, bm.op("net", 100, stage="inference"))()
    run = bm.report()._run
    run.shards[0].evidence.append(evidence.CollectorTime(collecting_ms * 1_000_000, operation="predict"))
    assert list(texts(Report(run))) == codes


def test_a_mistake_that_changes_results_is_shown_however_small(capsys):
    bm = SampledRig()

    @bm.named("net", "inference")
    def net():
        bm._recorder.observe(evidence.TrainingMode("Net", "dropout"))
        bm.work(1)

    for _ in range(4):
        bm.work(200)
        net()
    bm.collect()
    assert "Net runs in training mode" in capsys.readouterr().err


@pytest.mark.parametrize("times", [(15, *[5] * 40), (30, 5, 25, 5, 5)], ids=["slight", "no-slower-than-another"])
def test_a_first_call_that_does_not_stand_out_is_not_cold(bm, times):
    for ms in times:
        bm.op("predict", 0, bm.op("net", ms, stage="inference"))()
    assert texts(bm.report()) == {}


def test_garbage_is_not_charged_to_another_caller_of_the_model():
    bm = SampledRig()
    net = bm.op("net", 10, stage="inference")
    for _ in range(20):
        net()
    net()
    run = bm.report()._run
    run.shards[0].evidence.append(evidence.CollectorTime(5_000_000, operation="net", site=0))
    assert "gc" not in texts(Report(run))


def test_a_call_of_gc_collect_is_named():
    bm = SampledRig()
    net, gc = bm.op("net", 10, stage="inference"), SimpleNamespace(collect=bm.work)
    for _ in range(4):
        gc.collect(30)
        net()
    assert "takes 75% of the loop, in gc.collect() at test_findings.py:" in texts(bm.report())["gc"]


def test_our_own_time_is_not_untimed():
    bm = SampledRig()
    net = bm.op("net", 10, stage="inference")
    for _ in range(8):
        net()
        bm.work(5)
    run = bm.report()._run
    for seen in (seen for gap in run.shards[0].whole_run.gaps for seen in gap.seen):
        seen.stack += (Place("", OWN),)
    assert Report(run).breakdown()[1]["name"] == "Other"
    assert "untimed" not in texts(Report(run))


def starved_by(name, place, waiting, loop_waits=True):
    """What is said of a loop that waits in `place`, while something else spends all its time in `name`."""
    bm = SampledRig()
    net = bm.op("net", 10, stage="inference")
    for _ in range(4):
        (bm.wait if loop_waits else bm.work)(30)
        net()
    run = bm.report()._run
    for seen in (seen for gap in run.shards[0].whole_run.gaps for seen in gap.seen):
        seen.stack += (place,)
    runner = Runner(WORKERS) if "torch" in place.file else Runner("thread", "feed")
    producer = Cost(name, "app.py:7", None, 160, 1, sampled=True, waiting=waiting, runner=runner)
    return "".join(finding.text for finding in starved(Case(Overview(run).pipelines[0], run, [producer], True)))


QUEUE, LOADER = (
    Place("/lib/multiprocessing/pool.py", "IMapIterator.next"),
    Place("/lib/torch/utils/data/dataloader.py", "__next__"),
)


def test_a_producer_that_waits_for_storage_starves_the_loop():
    assert "The thread feed spends 100% in fetch_page (app.py:7), waiting" in starved_by("fetch_page", QUEUE, 1)
    assert "raise num_workers so that the waits overlap" in starved_by("time.sleep", LOADER, 1)
    assert "Make that cheaper" in starved_by("decode", QUEUE, 0)


@pytest.mark.parametrize("name", ["time.sleep", "socket.recv", "camera.read", "wait_for_request", "for line in stdin"])
def test_a_producer_that_waits_for_requests_starves_nothing(name):
    assert starved_by(name, QUEUE, 1) == ""


def test_a_loader_that_waits_for_storage_itself_has_no_workers():
    fetcher = Place("/lib/torch/utils/data/_utils/fetch.py", "fetch")
    assert "It has no workers" in starved_by("unrelated", fetcher, 1)


def test_padding_that_no_model_sees_is_no_finding(bm):
    bm.op("predict", 0, bm.op("tokenize", 5, lambda: count_tokens(bm), stage="preprocessing"))()
    assert "padding" not in texts(bm.report())


def test_a_library_that_sorts_by_length_is_not_told_to(bm):
    bm.op("SentenceTransformer.encode", 0, bm.op("forward", 5, lambda: count_tokens(bm), stage="inference"))()
    assert texts(bm.report())["padding"].endswith("pass more in each call, or lower batch_size.")


@pytest.mark.parametrize(("calls_in_a_request", "is_found"), [(1, False), (3, True)])
def test_one_network_call_for_each_request_is_no_wait_in_turn(bm, calls_in_a_request, is_found):
    handle = bm.op("handle", 0, *[bm.op("POST host", 30, stage="inference")] * calls_in_a_request)
    for _ in range(5):
        handle()
    run = bm.report()._run
    for node in descend(list(run.shards[0].trees.values())):
        node.role = Role.REMOTE if node.name == "POST host" else node.role
    assert ("remote-wait" in texts(Report(run))) == is_found


def test_a_few_inputs_in_each_call_that_run_one_by_one():
    bm = SampledRig()
    classify = bm.op("classify", 0, *[bm.op("forward", 2, stage="inference", items=1)] * 4, items=4)
    for _ in range(5):
        classify()
    assert texts(bm.report())["batch-of-one"].endswith("Give classify a batch_size above 1.")


def test_a_loader_with_workers_that_is_not_waited_for_is_not_said_to_have_none():
    assert starved_by("decode", LOADER, 0, loop_waits=False) == ""


@pytest.mark.parametrize(("is_padded", "advice"), [(True, "sort the inputs by length"), (False, "Work on the model")])
def test_the_verdict_heeds_a_large_finding_on_the_model(bm, is_padded, advice):
    bm.op("predict", 0, bm.op("net", 9, lambda: is_padded and count_tokens(bm), stage="inference"))()
    assert advice in bm.report().verdict


def test_calls_side_by_side_split_their_share_as_in_the_tables(bm):
    net = bm.op("net", 6, lambda: count_tokens(bm, **{"empty batch slots": 6}), stage="inference", items=2)
    bm.op("predict", 3, bm.op("pre", 1), net, net)()
    run = bm.report()._run
    [root] = [root for top in run.shards[0].trees.values() for root in top.children]
    root.overlap_ns = 6_000_000  # as if the two calls of net had run at once
    root.total_ns -= root.overlap_ns
    report = Report(run)
    shares = {finding["code"]: finding["share"] for finding in report.findings}
    assert "inference 65%" in report.verdict
    assert shares["small-batches"] == pytest.approx(0.65, abs=0.005)
    assert shares["padding"] == pytest.approx(0.55 * shares["small-batches"])
