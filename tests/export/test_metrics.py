"""The metrics of a run, and the ledger that keeps them from falling."""

import shutil
import subprocess
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from metrics_text import Metrics
from support import ROOT, Clock, Rig, SampledRig

import pipeinstr
from pipeinstr import cli
from pipeinstr.export import ledger as ledger_module
from pipeinstr.export.ledger import Ledger
from pipeinstr.export.prometheus import families, ledger_text, run_text
from pipeinstr.model.run import Run, merge_runs, sum_shards

ODD_NAMES = ['a"} 1\nevil{b="', "back\\slash\\n", "模型 ☃", "\x1b[31m\r\t\0", "POST /items/{id}", "# HELP"]


def metrics_of(bm):
    return Metrics(run_text(bm.report()._run))


def pipeline(bm, **options):
    steps = bm.op("pre", 2), bm.op("net", 5, stage="inference"), bm.op("post", 3)
    return bm.op("predict", 1, *steps, **options)


class Scraper:
    """Checks at each scrape that nothing has fallen."""

    def __init__(self):
        self.ledger, self.latest = Ledger(), Metrics()

    def __call__(self, run):
        self.ledger.update(run.report()._run if isinstance(run, Rig) else run)
        metrics = Metrics(families=families(self.ledger))
        assert metrics.fallen_since(self.latest) == {}
        self.latest = metrics
        return metrics


def test_each_metric(bm):
    predict = pipeline(bm, items=4)
    for _ in range(3):
        predict()
    with pytest.raises(ZeroDivisionError):
        bm.op("broken", 1, lambda: 1 / 0)()
    metrics = metrics_of(bm)
    assert metrics["iteration_seconds_count", "predict"] == 3
    assert metrics["iteration_seconds_sum", "predict"] == 0.033
    assert [metrics["iteration_seconds_bucket", "predict", le] for le in ("0.01", "0.015", "+Inf")] == [0, 3, 3]
    assert metrics["operation_seconds_sum", "predict", "predict > net"] == 0.015
    assert [metrics["operation_seconds_bucket", "predict", le, "predict > net"] for le in ("0.003", "0.005")] == [0, 3]
    assert metrics.stages_ms("predict") == {"preprocessing": 6, "inference": 15, "postprocessing": 9, "other": 3}
    assert [metrics[name, "predict"] for name in ("items_total", "errors_total")] == [12, 0]
    assert [metrics[name, "broken"] for name in ("items_total", "errors_total")] == [1, 1]


def test_queue_time_is_a_stage_and_no_part_of_other(bm):
    @bm.named("request")
    def request():
        bm.work(1)
        ticket = bm.enqueue()
        bm.work(7)
        with bm.batch([ticket]):
            bm.op("net", 5, stage="inference")()

    request()
    metrics = metrics_of(bm)
    assert metrics.stages_ms("request") == {"inference": 5, "queue": 7, "other": 1}
    assert metrics["iteration_seconds_sum", "request"] == 0.013


def test_steps_of_a_bare_loop_are_one_entry(bm):
    pre, net = bm.op("pre", 2), bm.op("net", 5, stage="inference", items=8)
    for _ in range(3):
        pre()
        net()
    metrics = metrics_of(bm)
    assert metrics.stages_ms("(loop)") == {"preprocessing": 6, "inference": 15}
    assert (metrics["iteration_seconds_count", "(loop)"], metrics["items_total", "(loop)"]) == (3, 24)


@pytest.mark.parametrize("is_timed", [False, True], ids=["loop", "function"])
def test_sampled_rows_count_in_their_stages(is_timed):
    bm = SampledRig()
    net = bm.named("net", "inference")(lambda: bm.work(5))

    def handle():
        bm.work(2)
        net()
        bm.work(3)

    handle = bm.timeit(handle) if is_timed else handle
    for _ in range(40):
        handle()
    metrics, (iters, _, _) = metrics_of(bm), bm.sizes()
    (entry,) = {key[1] for key in metrics.counters()}
    reported = {name.lower(): ms * iters for name, ms in bm.summary().items() if ms}
    del reported["core"], reported["end-to-end"]
    assert {"preprocessing", "postprocessing"} <= reported.keys()
    assert metrics.stages_ms(entry) == pytest.approx(reported)


def test_warm_up_is_left_out():
    bm, scrape = Rig(warmup=2), Scraper()
    predict = pipeline(bm)
    for _ in range(5):
        predict()
    assert scrape(bm)["iteration_seconds_count", "predict"] == 3
    bm.start_warmup()
    predict()
    assert scrape(bm)["iteration_seconds_count", "predict"] == 3
    bm.stop_warmup()
    predict()
    assert scrape(bm)["iteration_seconds_count", "predict"] == 4


def test_a_reset_is_seen_even_if_the_count_has_passed_its_old_value(bm):
    predict, scrape = pipeline(bm), Scraper()
    predict()
    scrape(bm)
    bm.reset()
    predict()
    predict()
    assert scrape(bm)["iteration_seconds_count", "predict"] == 3


def test_after_a_guess_changes_only_new_time_goes_to_the_new_stage(bm):
    predict, scrape = bm.op("predict", 0, bm.op("a", 2), bm.op("b", 5), bm.op("c", 3)), Scraper()
    predict()
    assert scrape(bm).stages_ms("predict") == {"preprocessing": 10}
    pipeinstr.set_inference_operations(["b"])
    predict()
    assert scrape(bm).stages_ms("predict") == {"preprocessing": 12, "inference": 5, "postprocessing": 3}


def test_another_launch_starts_from_zero():
    ledger = Ledger()
    for bm in (Rig(), Rig()):
        pipeline(bm)()
        ledger.update(bm.report()._run)
    assert Metrics(ledger_text(ledger))["iteration_seconds_count", "predict"] == 1


EVENTS = st.tuples(
    st.sampled_from(["call", "call", "call", "scrape", "scrape", "unreadable", "reset", "replace", "sum", "relabel"]),
    st.integers(0, 1),
    st.integers(0, 3),
)


@settings(max_examples=30)
@given(st.lists(EVENTS, min_size=15, max_size=30))
def test_no_counter_falls_and_each_call_that_was_seen_counts_once(events):
    pipeinstr.set_inference_operations([])
    clock, scrape, ended = Clock(), Scraper(), []
    workers = [Rig(clock), Rig(clock)]
    recordings, made, seen = [object(), object()], {}, {}  # calls, by recording

    def scrape_all(but=None):
        readable = [number for number in (0, 1) if number != but]
        runs = [Run("launch", shards=ended), *(workers[number].report()._run for number in readable)]
        hidden = recordings[but] if but is not None else None
        seen.update({recording: calls for recording, calls in made.items() if recording is not hidden})
        scrape.ledger = Ledger.loads(scrape.ledger.dumps())  # as when the scrape reaches another worker
        metrics = scrape(merge_runs(runs))
        assert metrics.get(("iteration_seconds_count", "predict"), 0) == sum(seen.values())
        total_ms = 1000 * metrics.get(("iteration_seconds_sum", "predict"), 0)
        assert sum(metrics.stages_ms("predict").values()) == pytest.approx(total_ms)

    for event, number, variant in events:
        bm = workers[number]
        if event == "call":
            names = ["a", "b", "forward", "c"][: variant + 1]
            bm.op("predict", 1, *(bm.op(name, 1 + 3 * variant) for name in names))()
            made[recordings[number]] = made.get(recordings[number], 0) + 1
        elif event == "reset":
            bm.reset()
            made.pop(recordings[number], None)
            recordings[number] = object()
        elif event == "replace":
            ended += bm.report()._run.shards
            workers[number], recordings[number] = Rig(clock), object()
        elif event == "relabel":
            pipeinstr.set_inference_operations(["a", "b", "c"][variant : variant + 1])
        else:
            scrape_all(but=number if event == "unreadable" else None)
            if event == "sum" and ended:
                ended[:] = [sum_shards("ended", ended)]
    scrape_all()


def test_label_values_are_bounded_and_nothing_is_lost(bm, monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_ENTRIES", 4)
    monkeypatch.setattr(ledger_module, "MAX_PATHS", 6)
    scrape = Scraper()
    for number in range(20):  # each is costlier than those that already have a name
        bm.op(f"entry {number}", number + 1, bm.op(f"step {number}", 1))()
        metrics = scrape(bm)
    counts = {key[1]: value for key, value in metrics.items() if key[0] == "iteration_seconds_count"}
    assert counts == {"entry 0": 1, "entry 1": 1, "entry 2": 1, "entry 3": 1, "(overflow)": 16}
    calls = [value for key, value in metrics.items() if key[0] == "operation_seconds_count"]
    assert (len(calls), sum(calls)) == (6 + 2, 40)
    assert ("items_total", "entry 19") in metrics_of(bm)  # with no history, the costliest are named


def test_accounts_of_processes_that_are_gone_are_bounded(bm):
    pipeline(bm)()
    run, ledger, sizes = bm.report()._run, Ledger(), []
    for number in range(1000, 1300):
        ledger.update(replace(run, shards=[replace(run.shards[0], id=str(number))]))
        sizes += [len(ledger.dumps())] if number % 100 == 99 else []
    assert sizes[2] < 1.01 * sizes[1]


@pytest.fixture
def odd_names(bm):
    for name in (*ODD_NAMES, "lone \udc80", "x" * 10_000):
        bm.op(name, 1, bm.op("step", 1))()
    return run_text(bm.report()._run)


def test_label_values_stay_text(odd_names):
    *entries, long = sorted({key[1] for key in Metrics(odd_names).counters()}, key=len)
    assert sorted(entries) == sorted([*ODD_NAMES, "lone \\udc80"])
    assert len(long) == 300


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Debian's prometheus package")
def test_promtool_accepts_the_text(odd_names):
    done = subprocess.run(["promtool", "check", "metrics"], input=odd_names.encode(), capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


@pytest.mark.parametrize("sample", ["format-1", "format-2"])
def test_report_prints_the_metrics_of_a_saved_run(sample, capfd):
    folder = ROOT / "tests" / "samples" / sample
    assert cli.main(["report", str(folder), "--format", "prometheus"]) == 0
    metrics = Metrics(capfd.readouterr().out)
    calls = {key[2]: value for key, value in metrics.items() if key[0] == "operation_seconds_count"}
    assert calls
    assert calls.items() <= {row["path"]: row["calls"] for row in pipeinstr.load(folder).operations()}.items()


def test_a_trace_has_no_metrics(tmp_path, capfd):
    (tmp_path / "trace.json").write_text('{"traceEvents": []}')
    assert cli.main(["report", str(tmp_path / "trace.json"), "--format", "prometheus"]) == 2
    assert "only a run has Prometheus metrics" in capfd.readouterr().err
