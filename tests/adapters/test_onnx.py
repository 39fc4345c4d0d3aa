import json

import pytest
from support import ROOT, paths_of, table_rows

pytest.importorskip("rapidocr_onnxruntime")
pytestmark = pytest.mark.models


def test_a_row_for_each_model(auto):
    program = """
        import importlib.util, numpy as np, onnxruntime, pathlib, shutil
        models = pathlib.Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).with_name("models")
        first = next(models.glob("*cls*"))
        for source in (first, shutil.copy(first, "."), first.read_bytes()):
            print(onnxruntime.InferenceSession(source).run(None, {"x": np.zeros((5, 3, 48, 192), "float32")}))
        """
    name = "ch_ppocr_mobile_v2.0_cls_infer.onnx"
    assert paths_of(auto(program), "stage", "items") == dict.fromkeys(
        [name, f"{name} #2", "ONNX model"], ("inference", 5)
    )


def test_rapidocr_agrees_with_its_own_timing(auto, tmp_path):
    """Both read one fake clock, on which each built-in call that RapidOCR or onnxruntime makes takes 1 ms."""
    program = """
        import json, os, sys, onnxruntime, rapidocr_onnxruntime
        from pages import draw_pages
        ocr, pages = rapidocr_onnxruntime.RapidOCR(), list(draw_pages((8, 6)))
        libraries = (*onnxruntime.__path__, *rapidocr_onnxruntime.__path__)
        def tick(frame, event, _):
            if event == "c_call" and frame.f_code.co_filename.startswith(libraries): work(1)
        time.time = time.perf_counter = lambda: now / 1e9
        sys.setprofile(tick)
        results = [ocr(page) for page in pages]
        sys.setprofile(None)
        print([line[1] for lines, _ in results for line in lines])
        if os.environ["INFER_BENCHMARK"] == "auto":
            json.dump([1000 * sum(times) for times in zip(*(times for _, times in results))], open("elapsed.json", "w"))
        """
    report = auto(program, fake_time=True, PYTHONPATH=ROOT / "examples")
    paths = paths_of(report, "stage", "total_ms")
    ours = [paths["RapidOCR > TextDetector"][1]]
    for model in ("TextDetector", "TextClassifier", "TextRecognizer"):
        steps = [step for path, step in paths.items() if path.startswith(f"RapidOCR > {model} > ")]
        assert [stage for stage, _ in steps][:3] == ["preprocessing", "inference", "postprocessing"]
        assert all(time > 0 for _, time in steps[:3])
        ours.append(sum(time for stage, time in steps if stage != "preprocessing"))
    del ours[1]  # its figure for detection covers all of it
    assert ours == pytest.approx(json.loads((tmp_path / "elapsed.json").read_text()))
    assert float(table_rows(report, "Summary Data")[4][-1].rstrip("%")) < 10
