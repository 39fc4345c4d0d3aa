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


SESSION = """
import importlib.util, numpy as np, onnxruntime, pathlib, queue
from onnxruntime import OrtValue
models = pathlib.Path(importlib.util.find_spec("rapidocr_onnxruntime").origin).with_name("models")
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 2  # run_async needs a pool
session = onnxruntime.InferenceSession(next(models.glob("*cls*")).read_bytes(), options)
output = session.get_outputs()[0].name
def batch(size): return np.zeros((size, 3, 48, 192), "float32")
"""


def test_every_way_to_run_counts_its_batch(auto):
    program = """
        from pipeinstr import benchmark
        from onnxruntime.capi import _pybind_state as native
        x = batch(4)
        value = OrtValue.ortvalue_from_numpy(x)
        with benchmark.span("values"): session.run_with_ort_values(None, input_dict_ort_values={"x": value})
        with benchmark.span("run"): session.run(None, {"x": value})
        cpu = native.OrtDevice(native.OrtDevice.cpu(), native.OrtDevice.default_memory(), 0)
        feeds = native.OrtValueVector()
        feeds.push_back(value._ortvalue)
        with benchmark.span("vector"):
            session.run_with_ortvaluevector(
                onnxruntime.RunOptions(), ["x"], feeds, [output], native.OrtValueVector(), [cpu])
        binding = session.io_binding()
        for name, bind in {
            "array": lambda: binding.bind_cpu_input("x", x),
            "value": lambda: binding.bind_ortvalue_input(name="x", ortvalue=value),
            "pointer": lambda: binding.bind_input("x", "cpu", 0, np.float32, list(x.shape), value.data_ptr()),
        }.items():
            binding.bind_cpu_input("x", batch(2))
            bind()
            binding.bind_output(output)
            with benchmark.span(name): session.run_with_iobinding(binding)
            print(binding.copy_outputs_to_cpu()[0].shape)
            binding.clear_binding_inputs()
        """
    items = {path: n for path, n in paths_of(auto(SESSION, program), "items").items() if " > " in path}
    assert items == {f"{way} > ONNX model": 4 for way in ("values", "run", "vector", "array", "value", "pointer")}


@pytest.mark.both_recorders
def test_run_async_lasts_until_its_callback(auto):
    """The first callback holds onnxruntime's one other thread, so the clock moves while the second run waits for it."""
    program = """
        import threading
        from pipeinstr import benchmark
        done, held, go = queue.Queue(), threading.Event(), threading.Event()
        def hold(outputs, data, error): held.set(), go.wait()
        def collect(outputs, data, error): done.put((len(outputs), data, bool(error)))
        first, x, wrong = batch(1), batch(4), np.zeros((1, 1), "float32")
        session.run_async(None, {"x": first}, hold, None)
        held.wait()
        with benchmark.span("request"):
            session.run_async(None, {"x": x}, user_data="mine", callback=collect)
            work(7)
            go.set()
            print(done.get())
            work(2)
        with benchmark.span("failures"):
            session.run_async(None, {"x": wrong}, collect, None)
            print(done.get())
            try: session.run_async(None, {}, collect, None)
            except ValueError as error: print(error)
        """
    paths = paths_of(auto(SESSION, program, fake_time=True), "stage", "calls", "items", "errors", "total_ms")
    assert paths["ONNX model"] == ("inference", 1, 1, 0, 0)
    assert paths["request > ONNX model"] == ("inference", 1, 4, 0, 7)
    assert paths["failures > ONNX model"][1:4:2] == (2, 2)
