import asyncio
import re

import pytest
from support import Rig, read_csv
from wcwidth import wcswidth


def pipeline(bm, calls=1, name="pre"):
    predict = bm.op("predict", 1, bm.op(name, 2), bm.op("net", 14, stage="inference"), bm.op("post", 3))
    for _ in range(calls):
        predict()


@pytest.mark.parametrize("length", ["brief", "full"])
def test_what_collect_prints(capsys, length):
    bm = Rig(report=length)
    pipeline(bm, 10)
    bm.collect(2)
    out, text = capsys.readouterr()
    titles = [text.index(title) for title in ("Operation Info", "Detail Data", "Summary Data", "Latency")]
    assert (out, titles) == ("", sorted(titles))
    assert "| Inference      |                  14.00 |                       7.00 |  70.0% |" in text
    assert ("| End-to-End |    10 | 20.00 | 20.00 |     | 20.00 |" in text) == (length == "full")
    assert ("Latency: p50 20 ms, p90 20 ms, max 20 ms." in text) == (length == "brief")
    assert ("set INFER_BENCHMARK_REPORT=full" in text) == (length == "brief")
    assert " ".join(text.split()).endswith(bm.report().verdict)
    assert "takes 70% of it. Work on the model, since all the rest is 30%" in bm.report().verdict


@pytest.mark.parametrize("length", ["brief", "full"])
def test_every_share_of_calls_side_by_side_is_of_elapsed_time(capsys, length):
    bm = Rig(report=length)

    @bm.named("net", "inference")
    async def net(ms):
        await asyncio.sleep(0)
        bm.work(ms)
        await asyncio.sleep(0)

    async def predict(ms):
        bm.op("pre", ms)()
        await asyncio.gather(net(2), net(2), net(0), net(0))

    asyncio.run(bm.named("predict")(predict)(6))
    asyncio.run(bm.named("second")(predict)(4))
    bm.collect()
    bm.print_pipeline_data()
    text = capsys.readouterr().err
    for row in (r"net +\| inference +\| +16.00 \| +16.00", r"Inference +\| +16.00 \| +16.00", r"-> net +\| +16.00"):
        assert re.search(rf"{row} \| +40.0%", text)
    assert re.search(r"Overlap +\| +12.00 \| +12.00 \| +\|", text) and "side-by-side calls split their Share" in text
    assert max(map(float, re.findall(r"([\d.]+)%", text))) == 100
    assert length == "full" or "8 ms each, inference 50%" in text
    assert "inference 40%" in bm.report().verdict
    assert [(row["name"], row["ms"], row["share"]) for row in bm.report().breakdown()] == [
        ("pre", 6, 0.6),
        ("net", 16, 0.4),
    ]


def test_during_warmup_only_warmup_data_is_printed(bm, capsys):
    bm.start_warmup()
    pipeline(bm)
    bm.collect(1)
    text = capsys.readouterr().err
    assert "Warmup Data" in text
    assert "Detail Data" not in text
    bm.stop_warmup()
    assert bm.logs == {}


def test_parts_of_the_call_tree(bm, capsys):
    pipeline(bm)
    parts = {"Operation Info": bm.print_operation_info, "Detail Data": bm.print_detail_data}
    for title, show in (parts | {"Summary Data": bm.print_summary_data}).items():
        show()
        text = capsys.readouterr().err
        assert (title in text, text.count("| Operation")) == (True, 1)
    bm.print_profile()
    assert [line.split()[1] for line in capsys.readouterr().err.splitlines()[5:9]] == ["predict", "net", "post", "pre"]


@pytest.mark.parametrize("name", ["x" * 500, "long name " * 20, "画像" * 60, "a\x1b[2Jb\nc\x9b\u202e\ud800"])
def test_tables_fit_and_control_characters_stay_out(bm, capsys, name, tmp_path):
    pipeline(bm, name=name)
    bm.collect()
    bm.print_pipeline_data()
    bm.print_profile()
    lines = capsys.readouterr().err.split("\n")
    assert all(line.isprintable() and wcswidth(line) <= 120 for line in lines)
    bm.report().save(tmp_path)
    assert len(read_csv(tmp_path / "detail.csv")) == 3


@pytest.mark.parametrize("name", ["=SUM(A1)", "+1", "-x", "@a", "\tb", "\rc", 'é, "quoted"\nline'])
def test_a_name_stays_text_in_csv(bm, tmp_path, name):
    pipeline(bm, name=name)
    bm.report().save(tmp_path / "new/folder")
    expected = name if name.startswith("é") else f"'{name}"
    assert read_csv(tmp_path / "new/folder/detail.csv")[0]["Operation"] == expected


def test_operations_csv_matches_the_records(bm, tmp_path):
    pipeline(bm)
    bm.report().save(tmp_path)
    row = read_csv(tmp_path / "operations.csv")[2]
    assert list(row) == list(bm.report().operations()[2])
    assert (row["path"], row["stage"], row["p99_ms"], row["yields"]) == (
        "predict > net",
        "inference",
        "14.00000000",
        "",
    )


def test_a_failed_explicit_save_raises(bm, tmp_path):
    pipeline(bm)
    bm.save_pipeline_data(tmp_path)
    assert read_csv(tmp_path / "summary.csv")[2] == {"Level": "2", "Operation": "Layer", "Time (ms)": "20.00000000"}
    for save in (bm.save_pipeline_data, bm.report().save):
        with pytest.raises(OSError):
            save(tmp_path / "summary.csv")
