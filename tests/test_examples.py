import pytest
from support import ROOT, read_csv, run_python

pytestmark = pytest.mark.models
EXAMPLES = ROOT / "examples"


def test_predict(tmp_path):
    pytest.importorskip("transformers")
    done = run_python(EXAMPLES / "predict.py", "--batch", 8, INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR=tmp_path)
    assert [line[:8] for line in done.stdout.splitlines()[:2]] == ["POSITIVE", "NEGATIVE"]
    detail = read_csv(tmp_path / "detail.csv")
    assert [row["Operation"] for row in detail] == ["Predictor.tokenize", "Predictor.run_model", "Predictor.decode"]
    assert (detail[0]["Iters"], float(detail[0]["Batch Size"]), detail[0]["Instances"]) == ("4", 7.5, "30")
    assert "Largest operation: Predictor.run_model (inference)" in done.stderr


def test_ocr_cascade(tmp_path):
    pytest.importorskip("rapidocr_onnxruntime")
    done = run_python(EXAMPLES / "ocr_cascade.py", PIPELINE_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR=tmp_path)
    assert "Dull" in done.stdout
    calls = {row["path"]: row["calls"] for row in read_csv(tmp_path / "operations.csv")}
    assert calls["Reader.read"] == "1"
    assert calls["Reader.read > Reader.detect > detection model"] == "6"
    assert calls["Reader.read > Reader.recognize"] == "5"
    assert "        -> recognition model" in done.stderr
