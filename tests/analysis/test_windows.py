"""Windows of time: what they hold, how they are joined, and the report of only the latest."""

import json
import pickle
import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import pytest
from support import PIPELINE, ROOT, Rig, SampledRig, run_python, table_rows

import pipeinstr
from pipeinstr import cli
from pipeinstr.analysis.latest import LatestOverview
from pipeinstr.analysis.over_time import over_time, utc
from pipeinstr.model import runfile, windows
from pipeinstr.model.run import sum_shards
from pipeinstr.report import Report

SECOND = 10**9
HOUR_MS, DAY_MS = 3_600_000, 86_400_000


def at_midnight(bm):
    """Moves the clock to the start of a day, where windows of every length begin. Gives that in Unix seconds."""
    epoch = bm._recorder.recording.epoch_ns
    bm.clock.now += -(epoch + bm.clock.now) % (DAY_MS * 10**6)
    return (epoch + bm.clock.now) // SECOND


def service(bm):
    """Gives a function that serves one request, of 2 + 5 + `post` ms with 1 ms of Other."""
    pre, net, last = bm.op("pre", 2), bm.op("net", 5, stage="inference"), bm.named("post")(bm.work)

    @bm.named("predict", items=2)
    def predict(post=3):
        bm.work(1), pre(), net(), last(post)
        bm.count("rows", 0.5)

    return predict


def serve(bm, predict, seconds, post=3):
    """One request a second."""
    for _ in range(seconds):
        predict(post)
        bm.work(992 - post)


def rows_of(report, path="predict"):
    return [row for row in report.windows() if row["path"] == path]


def last(report, length, folder, capsys, *options):
    report.save(folder)
    assert cli.main(["report", str(folder), "--last", length, *options]) == 0
    return capsys.readouterr().out


def test_a_window_holds_the_calls_that_ended_in_it(bm):
    start, predict = at_midnight(bm), service(bm)
    serve(bm, predict, 10)
    serve(bm, predict, 10, post=30)
    bm.work(20_000)
    with pytest.raises(TypeError):
        predict("no number")
    expected = [(0, 10, 0, 110, 11), (10, 10, 0, 380, 38), (40, 1, 1, 8, 8)]
    assert rows_of(bm.report()) == [
        {"start": start + at, "seconds": 10, "path": "predict", "calls": calls, "errors": errors, "total_ms": total}
        | {"p50_ms": each, "p99_ms": each}
        for at, calls, errors, total, each in expected
    ]
    assert [row["total_ms"] for row in rows_of(bm.report(), "predict > post")] == [30, 300, 0]


@pytest.mark.parametrize("seed", range(4))
def test_windows_sum_to_the_whole_run_and_never_overlap(bm, seed, tmp_path):
    chance, predict = random.Random(seed), service(bm)
    many = bm.op("many", 0, *[bm.op("inner", 0.5)] * 600)
    for _ in range(150):
        many() if chance.random() < 0.03 else predict(chance.lognormvariate(1, 1))
        bm.work(10 ** chance.uniform(0, 7))
    report = bm.report()
    for whole in report.operations():
        rows = rows_of(report, whole["path"])
        assert sum(row["calls"] for row in rows) == whole["calls"]
        assert sum(row["total_ms"] for row in rows) == pytest.approx(whole["total_ms"])
        assert all(a["start"] + a["seconds"] <= b["start"] for a, b in pairwise(rows))
    report.save(tmp_path)
    assert pipeinstr.load(tmp_path).windows() == pickle.loads(pickle.dumps(report)).windows() == report.windows()


@pytest.mark.parametrize(("age_ms", "error"), [(0, 0.01), (DAY_MS, 0.035)])
def test_percentiles_are_close(bm, age_ms, error):
    at_midnight(bm)
    chance, step = random.Random(0), bm.named("predict")(bm.work)
    times = [chance.lognormvariate(1, 0.7) for _ in range(1000)]
    for ms in times:
        step(ms)
    for pause in (10_000 + age_ms, 10_000):
        bm.work(pause)
        step(1)
    first = rows_of(bm.report())[0]
    assert (first["calls"], first["seconds"] > 10) == (1000, bool(age_ms))
    assert (first["p50_ms"], first["p99_ms"]) == pytest.approx((sorted(times)[499], sorted(times)[989]), rel=error)


def test_warm_up_and_what_came_before_a_reset_are_in_no_window():
    bm = Rig(warmup=3)
    predict = service(bm)
    serve(bm, predict, 25)
    assert sum(row["calls"] for row in rows_of(bm.report())) == 22
    bm.reset()
    assert bm.report().windows() == []
    start = at_midnight(bm)
    serve(bm, predict, 12)
    assert [(row["start"], row["calls"]) for row in rows_of(bm.report())] == [(start, 10), (start + 10, 2)]


def test_the_steps_of_one_long_call_are_spread_over_its_windows(bm):
    at_midnight(bm)
    bm.op("main", 0, *[bm.op("step", 5)] * 6000)()
    calls = [row["calls"] for row in rows_of(bm.report(), "main > step")]
    assert sum(calls) == 6000
    assert calls[:3] == pytest.approx([2000] * 3, abs=512)


def test_processes_are_summed_in_unix_time():
    reports = []
    for begins_ms, seconds in ((0, 20), (15_000, 10)):
        bm = Rig()
        start = at_midnight(bm)
        bm.work(begins_ms)
        serve(bm, service(bm), seconds)
        reports.append(bm.report())
    merged = pipeinstr.merge(reports)
    summed = Report(replace(merged._run, shards=[sum_shards("ended", merged._run.shards)]))
    for report in (merged, summed):
        assert [(row["start"] - start, row["calls"]) for row in rows_of(report)] == [(0, 10), (10, 15), (20, 5)]


def test_a_large_recording_joins_its_windows_sooner(bm, monkeypatch):
    monkeypatch.setattr(windows, "_MAX_NUMBERS", 3000)
    at_midnight(bm)
    serve(bm, service(bm), 600)
    assert sum(len(row) for window in bm.report()._run.shards[0].windows for row in window.rows.values()) < 4000
    assert sum(row["calls"] for row in rows_of(bm.report())) == 600


MONTH = """
import os, pickle, random, pipeinstr
chance = random.Random(0)
now -= benchmark._recorder.recording.epoch_ns % -(86_400 * 10**9 * 64)  # how windows are joined depends on the date
@benchmark.timeit
def serve():
    predict(); work(chance.randrange(1, 50))
for day in range(1, 31):
    for _ in range(48):
        serve(); work(1_800_000)
    if day in (10, 30):
        for pause in [30_000] * 240 + [1000] * 400:
            serve(); work(pause)
        log = benchmark._recorder.recording.windows
        size = sum(os.path.getsize(os.path.join(at, name)) for at, _, names in os.walk("out") for name in names)
        print(len(log.closed), len(pickle.dumps(log)), size, flush=True)
os._exit(0)
"""


@pytest.mark.slow
def test_a_month_takes_bounded_memory_and_disk(script, tmp_path):
    source = "import os; os.environ['INFER_BENCHMARK'] = '1'", PIPELINE, MONTH
    lines = script(*source, INFER_BENCHMARK_OUTPUT_DIR="out").stdout.splitlines()
    (count_early, memory_early, _), (count, memory, disk) = (map(int, line.split()) for line in lines)
    assert count < min(200, count_early + 20)
    assert memory < min(500_000, 1.2 * memory_early)
    assert disk < 3_000_000
    rows = rows_of(pipeinstr.load(tmp_path / "out"), "serve")
    assert sum(row["calls"] for row in rows) == 30 * 48 + 2 * 640
    assert rows[-1]["start"] - rows[0]["start"] > 30 * 86_400
    assert {row["seconds"] for row in rows[-30:]} == {10}


RECYCLED = """
for number in range(70):
    if not os.fork():
        for _ in range(3):
            predict(); work(4000)
        os._exit(0)
    os.wait()
    work(12_033)
"""


@pytest.mark.slow
def test_workers_that_were_killed_and_replaced_keep_their_windows(script, tmp_path):
    script("import os; os.environ['INFER_BENCHMARK'] = '1'", PIPELINE, RECYCLED, INFER_BENCHMARK_OUTPUT_DIR="out")
    report = pipeinstr.load(tmp_path / "out")
    assert any(shard.processes > 1 for shard in report._run.shards)
    rows = rows_of(report)
    ends = [report._run.tree("measured").children[0].started_ns / SECOND + 0.011 + 4.011 * n for n in range(210)]
    expected = Counter(row["start"] for row in rows for end in ends if 0 <= end - row["start"] < row["seconds"])
    assert {row["start"]: row["calls"] for row in rows} == expected
    assert expected.total() == 210


@pytest.mark.both_recorders
def test_last_reads_a_launch_that_has_not_ended(script, tmp_path):
    program = """
    for _ in range(100):
        predict(); work(989)
    work(3_600_000)
    for _ in range(7):
        predict(); work(989)
    benchmark._reporter.store.flush()
    os._exit(0)
    """
    script("import os; os.environ['INFER_BENCHMARK'] = '1'", PIPELINE, program, INFER_BENCHMARK_OUTPUT_DIR="out")
    assert not (tmp_path / "out" / "run.json").exists()
    assert "predict: Iters 7," in run_python("-m", "pipeinstr", "report", tmp_path / "out", "--last", "5m").stdout


def test_last_gives_a_whole_report_of_the_latest_windows(bm, tmp_path, capsys):
    start, predict = at_midnight(bm), service(bm)
    bm.op("early", 1)()
    serve(bm, predict, 300, post=100)
    serve(bm, predict, 60)
    text = last(bm.report(), "55s", tmp_path, capsys)
    first, end = utc((start + 300) * SECOND), utc((start + 359) * SECOND).split()[1]
    assert text.startswith(f"Only the latest 59 s: {first} to {end} UTC.")
    assert "predict: Iters 60, Batch Size 2, Instances 120" in text
    stages = {row[0]: row[1] for row in table_rows(text, "Summary Data")}
    assert stages == {"Preprocessing": 2, "Inference": 5, "Postprocessing": 3, "Core": 10, "Other": 1, "End-to-End": 11}
    assert table_rows(text, "Latency")[0] == ["End-to-End", 60, 11, 11, "", 11]
    assert table_rows(text, "Stage Latency")[2] == ["Postprocessing", 3, 3, "", 3]
    assert table_rows(text, "Counters")[0][:3] == ["predict", "rows", 30]
    assert "Throughput: 2.03" in text
    for of_the_whole_run in ("early", "108", "Peak concurrency", "Slowest Iteration", "outside"):
        assert of_the_whole_run not in text.replace(first, "")
    for format in ("markdown", "csv", "json", "html"):
        assert "Only the latest 59 s" in last(bm.report(), "55s", tmp_path, capsys, "--format", format)
    everything = json.loads(last(bm.report(), "2h", tmp_path, capsys, "--format", "json"))
    assert everything["lines"][0].startswith("Only the latest 5 min 59 s")
    assert {row["path"]: row["calls"] for row in everything["operations"]} == bm.paths("calls")


def test_last_counts_each_batch_with_its_size(bm):
    net = bm.op("net", 5, stage="inference")

    @bm.named("serve")
    def request(size):
        with bm.batch([bm.enqueue() for _ in range(size)]):
            net()

    at_midnight(bm)
    for size in (8, 8, 2, 2):
        bm.work(HOUR_MS)
        request(size)
    latest = LatestOverview(bm.report()._run, 61 * 60 * SECOND)
    assert [(root.calls, root.sizes.buckets) for root in latest.roots if root.name == "batch"] == [(2, {2: 2})]


def test_last_shows_no_sampled_row_of_the_whole_run():
    bm = SampledRig()
    net = bm.op("net", 5, stage="inference")
    for _ in range(30):
        bm.work(20)
        net()
    assert "(sampled)" in str(bm.report())
    latest = LatestOverview(bm.report()._run, SECOND)
    assert [(pipeline.sampled, pipeline.end_to_end_ns) for pipeline in latest.pipelines] == [({}, 150_000_000)]
    assert any("sampled rows" in note.text for note in latest.losses())


def test_last_names_the_processes_that_have_no_windows(bm):
    serve(bm, service(bm), 3)
    run = pipeinstr.merge([bm.report(), pipeinstr.load(ROOT / "tests/samples/format-1")])._run
    assert any("without windows" in note.text for note in LatestOverview(run, SECOND).notes())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--last", "5m"], "no windows of time, since an earlier pipeinstr saved it"),
        (["--last", "5m", "--format", "prometheus"], "drop --last"),
        *((["--last", text], "such as 30s, 5m or 2h") for text in ("5", "0s", "5 minutes", "1e3s", "")),
    ],
)
def test_last_says_why_it_cannot(options, cause, capsys):
    assert cli.main(["report", str(ROOT / "tests/samples/format-1"), *options]) == 2
    assert cause in capsys.readouterr().err


@pytest.mark.parametrize(
    "window",
    [
        [],
        [0, 0, {}],
        [0, 1, {"1": [0]}],
        [0, 1, {"1": [10**6, 1]}],
        [0, 1, {"1": [0, -1]}],
        [0, 1, {"1": [0, 1, 1, float("nan")]}],
    ],
)
def test_a_damaged_window_is_refused(bm, window):
    service(bm)()
    document = json.loads(runfile.dumps(bm.report()._run))
    document["shards"][0]["windows"] = [window]
    with pytest.raises(runfile.BadFile, match=r"windows\[0\]"):
        runfile.from_document(document, "run.json")


def test_an_entry_point_over_time(bm):
    start, predict = at_midnight(bm), service(bm)
    serve(bm, predict, 10)
    serve(bm, predict, 5, post=30)
    report = bm.report()
    names = ("preprocessing", "inference", "postprocessing", "queue", "other")
    assert list(over_time(report._overview.pipelines[0], report._run)) == [
        (start, 10, 10, 11, 11, dict(zip(names, (20, 50, 30, 0, 10), strict=True))),
        (start + 10, 10, 5, 38, 38, dict(zip(names, (10, 25, 150, 0, 5), strict=True))),
    ]
