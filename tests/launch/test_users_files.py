"""No command or call destroys a file that pipeinstr did not write, and none loses a report for it."""

import os
import pickle

import pytest
from support import PIPELINE, paths_of, read_csv, run_python, started, write_script

import pipeinstr
from pipeinstr.common import own_files
from pipeinstr.launch.identity import identity_of
from pipeinstr.launch.live_folder import LiveFolder
from pipeinstr.launch.trace_folder import TraceFolder

REPORT = ["run.json", "detail.csv", "summary.csv", "operations.csv", "report.html", "timeline.json"]
WITH_FOLDER = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_OUTPUT_DIR": "out"}


def plant(folder, *names):
    """Writes a user's files, and returns a function that says whether all are untouched."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("mine")
        os.utime(folder / name, (1, 1))
    return lambda: all((folder / name).read_text() == "mine" for name in names)


def command(tmp_path, *arguments, **options):
    write_script(tmp_path / "program.py", PIPELINE, "predict()")
    return run_python("-m", "pipeinstr", *arguments, cwd=tmp_path, **options)


def calls_in(folder):
    return paths_of(pipeinstr.load(folder), "calls")["predict"]


def test_a_launch(script, tmp_path):
    live = [".live/mine/x.json", f".live/{identity_of(1).split('-')[0]}-mine/x.txt"]
    untouched = plant(tmp_path / "out", *REPORT, "pipeline/summary.csv", *live)
    for calls in (1, 2):
        done = script(PIPELINE, "predict();" * calls, PIPELINE_BENCHMARK=1, **WITH_FOLDER)
        assert done.stderr.count("is kept, since pipeinstr did not write it") == 7
        assert calls_in(tmp_path / "out") == calls
    assert untouched()
    assert len(list(tmp_path.glob("out/*.pipeinstr*"))) == 6
    assert read_csv(tmp_path / "out/summary.pipeinstr.csv")[0]["Iters"] == "2"


def test_repeats_and_their_comparison(tmp_path):
    inside = [f"{folder}/{name}" for folder in (".", "launch-1", "launch-7") for name in REPORT]
    untouched = plant(tmp_path / "out", *inside)
    command(tmp_path, "run", "-o", "out", "--repeat", 2, "program.py")
    (tmp_path / "out/launch-2").rename(tmp_path / "out/launch-pilot")
    command(tmp_path, "run", "-o", "out", "--repeat", 1, "program.py")
    assert untouched()
    assert calls_in(tmp_path / "out/launch-1") == calls_in(tmp_path / "out/launch-pilot") == 1
    assert command(tmp_path, "compare", "out", "out", code=None).stderr.count("is left out") == 2


def test_a_sweep(tmp_path):
    untouched = plant(tmp_path / "out", "sweep.csv", "sweep.html", "setting-1/launch-1/output.log")
    for values in ("N=1,2", "N=3"):
        command(tmp_path, "sweep", "-p", values, "-o", "out", "program.py")
    assert untouched()
    assert [row["N"] for row in read_csv(tmp_path / "out/sweep.pipeinstr.csv")] == ["3"]
    assert "Summary Data" in (tmp_path / "out/setting-1/launch-1/output.pipeinstr.log").read_text()
    assert not list(tmp_path.glob("out/setting-2/*")) + list(tmp_path.glob("out/*.pipeinstr-2.*"))


def test_a_merge(bm, tmp_path):
    bm.op("predict", 1)()
    bm.report().save(tmp_path / "host")
    untouched = plant(tmp_path / "out", *REPORT)
    assert "is kept" in command(tmp_path, "merge", "host", "-o", "out").stderr
    assert untouched()
    assert calls_in(tmp_path / "out") == 1


def test_explicit_saves_and_names_that_come_free(bm, tmp_path):
    bm.op("predict", 1)()
    untouched = plant(tmp_path, "summary.csv", "summary.pipeinstr.csv")
    (tmp_path / "detail.csv").symlink_to("elsewhere")
    bm.save_pipeline_data(tmp_path)
    assert read_csv(tmp_path / "summary.pipeinstr-2.csv")[0]["Level"] == "1"
    bm.report().save(tmp_path)
    assert untouched()
    assert (tmp_path / "detail.csv").is_symlink()
    (tmp_path / "summary.csv").unlink()
    bm.report().save(tmp_path)
    assert sorted(path.name for path in tmp_path.glob("summary*")) == ["summary.csv", "summary.pipeinstr.csv"]


@pytest.mark.parametrize("calls", [0, 300])
def test_every_file_of_a_report_is_known_as_ours(bm, tmp_path, calls):
    for number in range(calls):
        bm.op(f"step {number % 50}", 1)()
    bm.report().save(tmp_path)
    assert {path.name for path in tmp_path.iterdir() if own_files.is_ours(path)} == set(REPORT)


def test_traces(tmp_path):
    taken = f"predict-1.pid{os.getpid()}"
    untouched = plant(tmp_path / "traces", "mine.pid12.json", "memory.pid12.pickle", f"{taken}.json")
    earlier = {
        "old-1.pid7.json": b'{"traceEvents": [], "traceName": "/out/traces/.old-1.pid7.json.7.tmp.json"}',
        "memory.pid7.pickle": pickle.dumps({"segments": [], "device_traces": []}),
        "torch.pid7.json": b'{"traceEvents": [], "traceName": "torch.pid7.json"}',
    }
    for name, content in earlier.items():
        (tmp_path / "traces" / name).write_bytes(content)
        os.utime(tmp_path / "traces" / name, (1, 1))
    assert TraceFolder(str(tmp_path)).path_for("predict-1", ".json").name == f"{taken}.pipeinstr.json"
    assert untouched()
    assert [name for name in earlier if (tmp_path / "traces" / name).exists()] == ["torch.pid7.json"]


@pytest.mark.parametrize(("ranks", "warnings"), [(False, 1), (True, 0)])
def test_two_launches_at_once(script, tmp_path, ranks, warnings):
    job = [{"RANK": rank, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1} if ranks else {} for rank in (0, 1)]
    server = write_script(tmp_path / "server.py", PIPELINE, "predict(); print(flush=True); time.sleep(60)")
    with started(server, cwd=tmp_path, **WITH_FOLDER, **job[0]) as first:
        first.stdout.readline()
        with_a_worker = "import os\nif os.fork(): os.wait()\npredict()"
        done = script(PIPELINE, with_a_worker, **WITH_FOLDER, **job[1])
    assert done.stderr.count(f"another launch (pid {first.pid}) is using") == warnings


def test_a_journals_rows_are_removed_with_it(tmp_path):
    live = LiveFolder(tmp_path / ".live" / identity_of(os.getpid()))
    live.create()
    for number in range(70):
        journal = live.journal_path(f"00000000-{number}-1", "shard")
        journal.touch()
        journal.with_suffix(".rows").touch()
    live.sum_ended()
    journals, rows = ({path.stem for path in live.path.glob(pattern)} for pattern in ("*.jsonl", "*.rows"))
    assert (len(journals), rows) == (32, journals)
