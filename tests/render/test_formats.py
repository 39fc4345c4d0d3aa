import asyncio
import csv
import io
import itertools
import json
import threading

import pytest
from programs import random_program
from support import Rig

from pipeinstr.cli import main

NAME = "=a|b <i>*c*</i> é"


@pytest.fixture
def report(bm, tmp_path, capsys):
    bm.op("predict", 1, bm.op(NAME, 2), bm.op("net", 5, stage="inference"))()
    bm.report().save(tmp_path)

    def formatted(format):
        assert main(["report", str(tmp_path), "--format", format]) == 0
        return capsys.readouterr().out

    return formatted


def test_markdown(report):
    text = report("markdown")
    assert text.startswith("**predict: ")
    assert "| =a\\|b &lt;i>\\*c\\*&lt;/i> é | preprocessing | 2.00 | 2.00 | 25.0% |" in text


def test_csv(report):
    cells = {(r["Table"], r["Name"], r["Column"]): r["Value"] for r in csv.DictReader(io.StringIO(report("csv")))}
    assert cells["Detail Data", f"'{NAME}", "Avg Time Per Iter (ms)"] == "2.00000000"
    assert cells["Summary Data", "Inference", "Share"] == "0.62500000"


def test_json(report, bm):
    data = json.loads(report("json"))
    assert data["operations"] == bm.report().operations()
    assert next(table for table in data["tables"] if table["title"] == "Detail Data")["rows"][0]["Operation"] == NAME


def test_every_file_can_be_made_again_from_the_run(report, tmp_path, bm):
    assert report("html") == (tmp_path / "report.html").read_text("utf-8")
    assert report("text") == f"{bm.report()}\n"


def timeline(bm, folder):
    bm.report().save(folder)
    events = json.loads((folder / "timeline.json").read_text())["traceEvents"]
    return [event for event in events if event["ph"] == "X"], [e["args"]["name"] for e in events if e["ph"] == "M"]


def test_timeline_keeps_overlapping_tasks_and_threads_apart(bm, tmp_path):
    @bm.named("fetch")
    async def fetch(ms):
        bm.work(ms)
        await asyncio.sleep(0)
        bm.work(ms)

    @bm.named("serve")
    async def serve():
        await asyncio.gather(fetch(1), fetch(2))
        thread = threading.Thread(target=bm.bind(bm.op("net", 4, stage="inference")))
        thread.start()
        thread.join()

    asyncio.run(serve())
    calls, tracks = timeline(bm, tmp_path)
    assert [(call["name"], call["tid"], call["ts"], call["dur"]) for call in calls] == [
        ("serve", 1, 0, 10_000),
        ("fetch", 1, 0, 4000),
        ("fetch", 2, 1000, 5000),
        ("net", 3, 6000, 4000),
    ]
    assert tracks == ["main", "thread 1", "thread 1, overlapping 1", "thread 2"]


@pytest.mark.parametrize("seed", range(12))
def test_no_two_calls_on_a_track_partly_overlap(tmp_path, seed):
    bm = Rig()
    random_program(bm, seed, concurrent=True, resets=False)
    calls = sorted((call["tid"], call["ts"], -call["dur"]) for call in timeline(bm, tmp_path)[0])
    assert calls
    for (track, start, length), (other_track, later, other_length) in itertools.combinations(calls, 2):
        assert track != other_track or later >= start - length or later - other_length <= start - length


def test_a_call_that_was_running_at_a_report_is_one_bar(bm, tmp_path):
    bm.op("main", 1, bm.op("net", 2, bm.report, lambda: bm.work(3)))()
    assert [(call["name"], call["dur"]) for call in timeline(bm, tmp_path)[0]] == [("main", 6000), ("net", 5000)]
