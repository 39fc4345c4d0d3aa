import codecs
import copy
import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from programs import random_program
from support import PIPELINE, ROOT, Rig, run_python

import pipeinstr
from pipeinstr.analysis.latest import LatestOverview
from pipeinstr.launch.journal_reading import read_journal
from pipeinstr.launch.membership import Membership
from pipeinstr.launch.store import Store
from pipeinstr.model import codec, runfile
from pipeinstr.model.run import Run
from pipeinstr.model.windows import Window
from pipeinstr.report import Report

SAMPLE, SAMPLE_2 = (ROOT / f"tests/samples/format-{version}/run.json" for version in (1, 2))
SERVICE = SAMPLE_2.with_name("service.json")


def refusal(path):
    with pytest.raises(ValueError) as caught:
        pipeinstr.load(path)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("seed", range(20))
def test_a_saved_run_renders_as_the_live_one(tmp_path, seed):
    bm = Rig()
    random_program(bm, seed, concurrent=seed % 2, resets=True)
    report = bm.report()
    report.save(tmp_path)
    for loaded in (pipeinstr.load(tmp_path), pipeinstr.merge([report, pipeinstr.load(tmp_path / "run.json")])):
        assert (str(loaded), loaded.operations(), loaded.notes) == (str(report), report.operations(), report.notes)


@pytest.mark.parametrize("seed", range(60))
def test_a_journal_replays_to_the_same_figures(tmp_path, seed, monkeypatch):
    monkeypatch.setattr("pipeinstr.launch.rows_file._is_safe_to_map", lambda _: seed % 4)
    bm = Rig()
    launch = Membership("first", "worker", str(tmp_path), 0, temporary_dir=str(tmp_path))
    store = Store(bm._recorder, launch, lambda: Run())
    random_program(bm, seed, concurrent=seed % 2, resets=seed % 3 == 0)
    store.leave()
    [journal] = tmp_path.glob(".live/first/*.jsonl")
    assert Report(read_journal(journal, False, False).run).operations() == bm.report().operations()
    totals = read_journal(journal, totals_only=True, has_ended=False).run
    assert Report(totals).operations() == bm.report().operations() and not totals.shards[0].windows


def test_rewriting_a_journal_does_not_encode_its_windows_again(tmp_path, monkeypatch):
    bm = Rig()
    store = Store(bm._recorder, Membership("first", "worker", str(tmp_path), 0, temporary_dir=str(tmp_path)), Run)
    step = bm.op("step", 1000)
    for _ in range(100):
        step()
    store.flush()
    encode, encoded = codec.encode, []
    monkeypatch.setattr(codec, "encode", lambda value: encoded.append(value) or encode(value))
    bm._recorder.recording.revise()
    store.leave()
    assert sum(isinstance(value, Window) for value in encoded) == 1  # the sum of them all
    [journal] = tmp_path.glob(".live/first/*.jsonl")
    assert Report(read_journal(journal, False, False).run).windows() == bm.report().windows()


def test_format_1_opens_whole():
    report = pipeinstr.load(SAMPLE)
    assert [(r["path"], r["stage"], r["calls"], r["total_ms"]) for r in report.operations()] == [
        ("predict", None, 5, 55),
        ("predict > pre", "preprocessing", 5, 10),
        ("predict > net", "inference", 5, 25),
        ("predict > post", "postprocessing", 5, 15),
        ("tokens", None, 1, 6),
    ]
    assert report.operations()[-1]["counters"] == {"words": 3}
    for title in ("Warmup Data", "Batch Size 4", "Slowest Iteration", "Processes", "Streams"):
        assert title in str(report)


def test_format_2_opens_whole():
    report = pipeinstr.load(SAMPLE_2)
    assert [(r["path"], r["calls"]) for r in report.operations()] == [
        ("net", 1),
        ("predict", 12),
        ("predict > net", 12),
    ]
    assert [(r["name"], r["stage"], round(r["ms"], 2)) for r in report.breakdown()[:3]] == [
        ("decode", "postprocessing", 13.08),
        ("predict > net", "inference", 5.45),
        ("predict > prepare", "preprocessing", 2.73),
    ]
    assert report.verdict.startswith("Loop at predict.py:25: 12 passes, 21.3 ms each")
    assert [round(report.wall()[part]) for part in ("imports", "work", "total")] == [83, 255, 398]
    assert "Set-up" in str(report)


def test_format_2_keeps_its_evidence():
    findings = pipeinstr.load(SAMPLE_2.with_name("with-evidence.json")).findings
    assert sorted((finding["code"], finding["location"]) for finding in findings) == [
        ("autograd", "three_mistakes.py:14"),
        ("batch-of-one", "three_mistakes.py:14"),
        ("padding", "three_mistakes.py:13"),
    ]


def test_format_2_keeps_a_services_requests_batches_and_windows():
    report = pipeinstr.load(SERVICE)
    calls = {row["path"]: row["calls"] for row in report.operations()}
    assert (calls["GET /classify/{text} > classify > batch > model"], calls["batch > model"]) == (17, 6)
    assert "17 requests, 94.7 ms each" in report.verdict and "queue 57%" in report.verdict
    assert "Batch Sizes  (mean 2.83)" in str(report)
    windows = [(row["start"], row["seconds"], row["calls"]) for row in report.windows() if row["path"] == "batch"]
    assert windows == [(1798212760, 10, 4), (1798212770, 10, 2)]
    assert [pipeline.iters for pipeline in LatestOverview(runfile.read(SERVICE), 5 * 10**9).pipelines] == [10, 3]


@pytest.mark.parametrize("key", ["sites", "gaps"])
def test_an_unknown_kind_of_thread_is_refused(tmp_path, key):
    document = json.loads(SAMPLE_2.read_text())
    document["shards"][0]["whole_run"][key][0]["where"] = "Main"
    (tmp_path / "run.json").write_text(json.dumps(document))
    assert "expected main, thread or task" in refusal(tmp_path)


def test_what_is_recorded_of_the_machine(script, tmp_path):
    script(PIPELINE, "predict()", INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR=".", OMP_NUM_THREADS=3, TOKEN="s3cret")
    text = (tmp_path / "run.json").read_text()
    process = json.loads(text)["shards"][0]["process"]
    assert process["command"][-1].endswith("program.py")
    assert process["threads"] == {"OMP_NUM_THREADS": 3}
    assert all([process["host"], process["cpu"], process["cores"], process["versions"]["python"]])
    assert "s3cret" not in text


@pytest.mark.parametrize("packed", [False, True])
def test_the_git_commit(script, tmp_path, packed):
    (tmp_path / ".git/refs/heads").mkdir(parents=True)
    (tmp_path / ".git/HEAD").write_text("ref: refs/heads/main\n")
    name, text = ("packed-refs", "# pack\nabc123 refs/heads/main\n") if packed else ("refs/heads/main", "abc123\n")
    (tmp_path / ".git" / name).write_text(text)
    script(PIPELINE, "predict()", INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR=".")
    assert json.loads((tmp_path / "run.json").read_text())["shards"][0]["process"]["git_commit"] == "abc123"


@pytest.mark.parametrize(("mark", "encoding"), [(codecs.BOM_UTF8, "utf-8"), (b"", "utf-16")])
def test_a_file_saved_again_by_an_editor(tmp_path, mark, encoding):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent="\t", sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "run.json").write_bytes(mark + text.encode(encoding))
    assert str(pipeinstr.load(tmp_path)) == str(pipeinstr.load(SAMPLE))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not JSON, or cut short"),
        ('{"pipeinstr_format": 1, "shards": [{"tre', "cut short"),
        ("[1]", "not a pipeinstr run"),
        ('{"pipeinstr_format": 3}', "format 3 is newer"),
        ('{"pipeinstr_format": 1, "shards": [{"trees": {"measured": [{"calls": -1}]}}]}', "trees.measured[0].calls"),
        pytest.param("[" * 1_000_000, "nested too deeply", id="deep"),
    ],
)
def test_refusals(tmp_path, text, cause):
    (tmp_path / "run.json").write_text(text)
    assert cause in refusal(tmp_path)
    done = run_python("-m", "pipeinstr", "report", tmp_path, code=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


def test_a_huge_file_is_refused_unread(tmp_path):
    (tmp_path / "run.json").touch()
    os.truncate(tmp_path / "run.json", 256_000_001)
    assert "256 MB" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        ([], {}, "COMMAND"),
        (["report", "missing"], {}, "missing: No such file"),
        (["report", "."], {}, "holds no run.json"),
        (["report", SAMPLE], {"INFER_BENCHMARK_ITERS": "x"}, "INFER_BENCHMARK_ITERS"),
        (["merge", SAMPLE], {}, "--output"),
    ],
)
def test_bad_usage_is_one_line(tmp_path, arguments, variables, cause):
    [line] = run_python("-m", "pipeinstr", *arguments, cwd=tmp_path, code=2, **variables).stderr.splitlines()
    assert cause in line


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.sampled_from([0, 1, 2**62]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)


def places_in(value):
    keys = value if isinstance(value, dict) else range(min(len(value), 8)) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places_in(value[key])]]


@pytest.mark.slow
@pytest.mark.parametrize("sample", [SAMPLE, SAMPLE_2, SERVICE], ids=["format 1", "format 2", "service"])
@settings(max_examples=300, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_any_damage_is_refused_or_rendered(tmp_path, sample, data):
    document = json.loads(sample.read_text())
    places = places_in(document)
    for at in data.draw(st.lists(st.integers(0, len(places) - 1), min_size=1, max_size=3)):
        holder, key = places[at]
        holder[key] = copy.deepcopy(data.draw(JSON | st.integers(0, 10**9)))
    try:
        report = Report(runfile.from_document(document, "run.json"))
    except runfile.BadFile as error:
        assert "\n" not in str(error)
    else:
        assert str(report)
        report.save(tmp_path)


@given(st.binary(max_size=50))
def test_any_bytes_are_refused(data):
    with pytest.raises(runfile.BadFile):
        runfile.from_document(runfile.parse_json(data, "run.json"), "run.json")
