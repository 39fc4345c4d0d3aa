"""A measured remedy takes the place of the estimate."""

import pytest
from support import SampledRig

from pipeinstr.model import evidence
from pipeinstr.model.trials import CLOSE, DIFFERENT, FASTER, NO_GAIN, SKIPPED, SLOWER, Trial
from pipeinstr.report import Report


def report_with(*trials):
    """The model takes 80% of the loop, with gradients on and one input at a time."""
    bm = SampledRig()
    net = bm.op("net", 8, stage="inference", items=1)
    for _ in range(20):
        bm.work(2)
        net()
    run = bm.report()._run
    run.shards[0].evidence.append(evidence.Gradients("Net", operation="net"))
    run.shards[0].trials += trials
    return Report(run)


def outcomes(report):
    return [(finding["code"], finding["remedy"], finding["gain"]) for finding in report.findings]


def test_without_trials_the_likely_saving_decides():
    assert outcomes(report_with()) == [("batch-of-one", "batch", None), ("autograd", "inference-mode", None)]


def test_a_measured_gain_decides():
    batch = Trial("batch", "net", status=FASTER, gain=1.2, outputs=CLOSE)
    inference_mode = Trial("inference-mode", "net", status=FASTER, gain=2, outputs=CLOSE)
    assert outcomes(report_with(batch, inference_mode)) == [
        ("autograd", "inference-mode", pytest.approx(1 / 0.6, rel=0.01)),
        ("batch-of-one", "batch", pytest.approx(batch.overall(0.8), rel=0.01)),
    ]


@pytest.mark.parametrize(
    ("status", "gain", "outputs"), [(SLOWER, 0.7, CLOSE), (NO_GAIN, 1, CLOSE), (FASTER, 3, DIFFERENT)]
)
def test_a_remedy_that_did_not_help_is_not_advised(status, gain, outputs):
    advice = report_with()._overview.findings[0].remedy
    assert advice in report_with().verdict
    report = report_with(Trial("batch", "net", status=status, gain=gain, outputs=outputs))
    assert [code for code, _, _ in outcomes(report)] == ["autograd", "batch-of-one"]
    assert advice not in report.verdict + report.findings[1]["text"]


@pytest.mark.parametrize(
    ("part", "gain", "words"), [("batch", 100, "at least 4.6x"), ("batch", 1.5, "1.4x"), ("threads", 100, "4.8x")]
)
def test_the_gain_of_batches_is_a_floor_where_the_rest_of_the_pass_matters(part, gain, words):
    best = Trial("combined", "net", status=FASTER, gain=gain, gain_low=gain / 2, outputs=CLOSE, parts=[part])
    assert f"Best without changing results: {words} for" in report_with(best)._overview.tuned_calls[0].result


def test_a_floor_leaves_in_what_only_the_first_call_took():
    bm = SampledRig()
    cold_starts = [40]
    net = bm.op("net", 8, lambda: cold_starts and bm.work(cold_starts.pop()), stage="inference")
    for _ in range(20):
        bm.work(2)
        net()
    run = bm.report()._run
    run.shards[0].trials.append(Trial("combined", "net", status=FASTER, gain=100, outputs=CLOSE, parts=["batch"]))
    # Of 240 ms, the 40 around the model stay, and so do the 40 of its cold start.
    assert "at least 2.9x for the loop" in Report(run)._overview.tuned_calls[0].result


def test_when_nothing_was_measured_the_reason_is_the_one_that_stopped_the_trials():
    trials = Trial("bfloat16", "net", reason="no instructions"), Trial("batch", "net", reason="the budget ran out")
    assert report_with(*trials)._overview.tuned_calls[0].result.endswith("the budget ran out")


def test_the_verdict_gives_the_result_for_a_call_that_is_the_entry_point():
    bm = SampledRig()
    forward = bm.op("forward", 8, stage="inference")
    bm.op("encode", 0, forward)()
    run = bm.report()._run
    run.shards[0].trials.append(Trial("threads", "encode", status=NO_GAIN, gain=1, outputs=CLOSE))
    assert "already tuned" in Report(run).verdict


def test_a_skipped_trial_changes_no_advice():
    assert outcomes(report_with(Trial("batch", "net", status=SKIPPED)))[0] == ("batch-of-one", "batch", None)


@pytest.mark.parametrize(("operation", "location"), [("other", ""), ("net", "/app/elsewhere.py:3")])
def test_another_calls_trial_is_not_taken(operation, location):
    report = report_with(Trial("batch", operation, location, status=SLOWER, gain=0.5))
    assert outcomes(report)[0] == ("batch-of-one", "batch", None)
