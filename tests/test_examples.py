import contextlib
import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import FAKE_TIME, ROOT, free_port, read_csv, run_python, started, table_rows, torchrun

import pipeinstr

pytestmark = pytest.mark.models
EXAMPLES = ROOT / "examples"
IN_FULL = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_REPORT": "full"}


def run_with_transformers(example, *arguments, **variables):
    pytest.importorskip("transformers")
    return run_python(EXAMPLES / example, *arguments, warm="transformers", **variables)


def test_predict(tmp_path):
    done = run_with_transformers("predict.py", "--batch", 8, INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR=tmp_path)
    assert [line[:8] for line in done.stdout.splitlines()[:2]] == ["POSITIVE", "NEGATIVE"]
    detail = read_csv(tmp_path / "detail.csv")
    assert [row["Operation"] for row in detail] == ["Predictor.tokenize", "Predictor.run_model", "Predictor.decode"]
    assert (detail[0]["Iters"], float(detail[0]["Batch Size"]), detail[0]["Instances"]) == ("4", 7.5, "30")
    largest = max(detail, key=lambda row: float(row["Avg Time Per Iter (ms)"]))["Operation"]
    stages = {record["path"].split(" > ")[-1]: record["stage"] for record in pipeinstr.load(tmp_path).operations()}
    assert stages["Predictor.run_model"] == "inference"
    assert f"{largest} (predict.py:" in " ".join(done.stderr.split())


@pytest.mark.parametrize("mode", [1, "auto"])
def test_batcher(tmp_path, mode):
    done = run_python(EXAMPLES / "batcher.py", INFER_BENCHMARK=mode, INFER_BENCHMARK_OUTPUT_DIR=tmp_path)
    assert done.stdout == "Answered 240 requests.\n"
    records = {record["path"]: record for record in pipeinstr.load(tmp_path).operations()}
    assert records["classify > queue"]["calls"] == records["classify > batch > model"]["calls"] == 240
    assert records["batch"]["items"] == 240
    assert read_csv(tmp_path / "summary.csv")[-1]["Type"] == "Queue"
    assert "Also batch: " in done.stderr
    assert "Batch sizes: " in done.stderr


def test_detect_boxes(tmp_path):
    pytest.importorskip("torch")
    run_python(EXAMPLES / "detect_boxes.py", INFER_BENCHMARK="auto", INFER_BENCHMARK_OUTPUT_DIR=tmp_path)
    rows = {row["name"]: row for row in pipeinstr.load(tmp_path).breakdown()}
    assert "iou" not in rows
    assert rows["nms"]["stage"] == "postprocessing"
    assert "iou" in [part["name"] for part in rows["nms"]["inside"]]


def test_ocr_cascade(tmp_path):
    pytest.importorskip("rapidocr_onnxruntime")
    done = run_python(EXAMPLES / "ocr_cascade.py", PIPELINE_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR=tmp_path)
    assert "Dull" in done.stdout
    calls = {row["path"]: row["calls"] for row in read_csv(tmp_path / "operations.csv")}
    assert calls["Reader.read"] == "1"
    assert calls["Reader.read > Reader.detect > detection model"] == "6"
    assert calls["Reader.read > Reader.recognize"] == "5"
    assert "        -> recognition model" in done.stderr


def test_the_second_detector_is_found_slower(script, tmp_path):
    pytest.importorskip("numpy")
    program = """
        import os, runpy, sys
        import detect_v1
        detect_v1.WEIGHTS = detect_v1.WEIGHTS[:, :10]  # fewer scores, since every line that reads one is traced
        def tick(*_):  # each line of the examples takes 1 ms
            global now
            now += 1_000_000
            return tick
        examples = os.environ["PYTHONPATH"]
        sys.settrace(lambda frame, *_: tick if frame.f_code.co_filename.startswith(examples) else None)
        if os.environ["EXAMPLE"] == "detect_v1":
            detect_v1.main()
        else:
            runpy.run_module(os.environ["EXAMPLE"], run_name="__main__")
        """
    for side, example in (("base", "detect_v1"), ("new", "detect_v2")):
        for launch in (1, 2):
            variables = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_OUTPUT_DIR": f"{side}/launch-{launch}"}
            script(FAKE_TIME, program, EXAMPLE=example, PYTHONPATH=EXAMPLES, **variables)
    printed = run_python("-m", "pipeinstr", "compare", "base", "new", cwd=tmp_path, code=1).stdout
    assert "largest rise is in find_boxes" in " ".join(printed.split())


def test_stream_tokens():
    first, gaps = table_rows(run_with_transformers("stream_tokens.py", **IN_FULL).stderr, "Streams")
    assert first[:2] == ["stream", 120]
    assert 0 < gaps[4] <= gaps[5] <= gaps[6]


def test_ranks():
    pytest.importorskip("transformers")
    done = torchrun(EXAMPLES / "ranks.py", **IN_FULL)
    assert done.stderr.count("Summary Data") == 1
    assert [row[:2] for row in table_rows(done.stderr, "Processes")] == [["rank 0", 5], ["rank 1", 5]]


def test_server(tmp_path):
    pytest.importorskip("uvicorn")
    port = free_port()

    def classify(_):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
            connection.request("GET", "/classify?text=Superb")
            return json.load(connection.getresponse())["label"]

    variables = IN_FULL | {"INFER_BENCHMARK": "auto", "INFER_BENCHMARK_OUTPUT_DIR": tmp_path}
    with started(EXAMPLES / "server.py", "--port", port, **variables) as server:
        ready = (line for line in server.stderr if "startup complete" in line)
        assert next(ready) and next(ready)
        with ThreadPoolExecutor(32) as clients:
            assert set(clients.map(classify, range(128))) == {"POSITIVE"}
        server.terminate()  # what `docker stop` does
        printed = server.stderr.read()
    assert printed.count("Summary Data") == 1
    assert len(table_rows(printed, "Processes")) == 2
    rows = read_csv(tmp_path / "summary.csv")
    pre, inference, post, core, other, whole, _ = (float(row["Avg Time Per Iter (ms)"]) for row in rows)
    assert {row["Iters"] for row in rows} == {"128"}
    assert (pre + inference + post, core + other) == pytest.approx((core, whole))
    assert pipeinstr.load(tmp_path).verdict.startswith("GET /classify: 128 requests")


def test_predict_with_traces_and_memory(tmp_path):
    flags = dict.fromkeys(["INFER_BENCHMARK", "INFER_BENCHMARK_TRACE", "INFER_BENCHMARK_MEMORY"], 1)
    done = run_with_transformers("predict.py", INFER_BENCHMARK_OUTPUT_DIR=tmp_path, **flags)
    assert "aten::addmm" in [row[0] for row in table_rows(done.stderr, "Top Operators")]
    assert len(table_rows(done.stderr, "Memory")) == 4
    summaries = [pipeinstr.summarize_trace(path) for path in tmp_path.glob("traces/*")]
    assert [len(summary["annotations"]) for summary in summaries] == [4] * 3


def test_three_mistakes(tmp_path):
    def run(example):
        """Other findings, such as `gc` and `busy-machine`, depend on the machine."""
        done = run_with_transformers(example, INFER_BENCHMARK="auto", INFER_BENCHMARK_OUTPUT_DIR=tmp_path)
        codes = {finding["code"] for finding in pipeinstr.load(tmp_path).findings}
        return sorted(done.stdout.splitlines()), codes & {"autograd", "batch-of-one", "padding"}

    labels, codes = run("three_mistakes.py")
    assert codes == {"autograd", "batch-of-one", "padding"}
    assert run("three_mistakes_fixed.py") == (labels, {"padding"})  # a batch's texts still differ in length
