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
    program = """
        import json
        from pages import draw_pages
        from rapidocr_onnxruntime import RapidOCR
        ocr = RapidOCR()
        results = [ocr(page) for page in draw_pages((8, 6))]
        print([line[1] for lines, _ in results for line in lines])
        if "pipeinstr" in __import__("sys").modules:
            json.dump([1000 * sum(times) for times in zip(*(times for _, times in results))], open("elapsed.json", "w"))
        """
    for _ in range(3):  # a stall between two steps counts in its figures and not in ours
        report = auto(program, PYTHONPATH=ROOT / "examples")
        paths = paths_of(report, "stage", "total_ms")
        ours = [paths["RapidOCR > TextDetector"][1]]
        for model in ("TextDetector", "TextClassifier", "TextRecognizer"):
            steps = [step for path, step in paths.items() if path.startswith(f"RapidOCR > {model} > ")]
            assert [stage for stage, _ in steps][:3] == ["preprocessing", "inference", "postprocessing"]
            ours.append(sum(time for stage, time in steps if stage != "preprocessing"))
        del ours[1]  # its figure for detection covers all of it
        theirs = pytest.approx(json.loads((tmp_path / "elapsed.json").read_text()), rel=0.05)
        if ours == theirs:
            break
    assert ours == theirs
    assert float(table_rows(report, "Summary Data")[4][-1].rstrip("%")) < 10
