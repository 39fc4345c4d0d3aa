"""The rules that need no library. tests/adapters/test_evidence.py has the others."""

from dataclasses import replace

import pytest
from support import SampledRig

from pipeinstr.model import evidence
from pipeinstr.report import Report


def texts(report):
    return {finding["code"]: finding["text"] for finding in report.findings}


def count_tokens(bm, **more):
    for name, amount in {"real tokens": 45, "padded tokens": 100, **more}.items():
        bm.count(name, amount)


def test_findings_are_largest_first_and_in_the_notes(bm):
    net = bm.op("net", 8, lambda: count_tokens(bm, **{"empty batch slots": 6}), stage="inference", items=2)
    bm.op("predict", 2, net)()
    findings = bm.report().findings
    assert [(finding["code"], finding["share"]) for finding in findings] == [
        ("small-batches", pytest.approx(0.8)),
        ("padding", pytest.approx(0.8 * 0.55)),
        ("untimed", pytest.approx(0.2)),
    ]
    assert all(finding["text"] in bm.report().notes for finding in findings)
    assert all(list(finding) == ["code", "text", "share", "location"] for finding in findings)
    assert "hold 2.0 inputs on average, and 75% of the slots" in findings[0]["text"]
    assert "are padding (55 of 100)" in findings[1]["text"]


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
    run.shards[0].evidence.append(evidence.Evidence(evidence.GC_NS, "predict", amount=collecting_ms * 1_000_000))
    assert list(texts(Report(run))) == codes


def test_a_mistake_that_changes_results_is_shown_however_small(capsys):
    bm = SampledRig()

    @bm.named("net", "inference")
    def net():
        bm._recorder.observe(evidence.TRAINING_MODE, "Net", "dropout")
        bm.work(1)

    for _ in range(4):
        bm.work(200)
        net()
    bm.collect()
    assert "Net runs in training mode" in capsys.readouterr().err
