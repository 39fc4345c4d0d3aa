"""OpenVINO. `make test-libraries` runs these."""

import importlib.util

import pytest
from support import paths_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("openvino"), reason="run by `make test-libraries`")

MODEL = """
    import sys
    sys.modules["openvino_telemetry"] = None  # where that is installed, importing OpenVINO sends an event through it
    import numpy as np, openvino as ov, openvino.opset13 as ops
    def network(width):
        x = ops.parameter([-1, 4], np.float32, name="x")
        return ov.Model([ops.relu(ops.matmul(x, np.ones((4, width), "float32"), False, False))], [x])
    def rows(count): return np.ones((count, 4), "float32")
    core = ov.Core()
    """


def test_each_way_to_run_a_model_shares_its_row(auto):
    program = """
        ov.save_model(network(2), "model.xml")
        model, other = core.compile_model(core.read_model("model.xml"), "CPU"), ov.compile_model(network(3), "CPU")
        print(model(rows(1))[0], model([rows(2)])[0], model.infer_new_request({"x": rows(4)})[0])
        print(model.create_infer_request().infer(inputs={model.input(): ov.Tensor(rows(8))})[0])
        request = model.create_infer_request()
        request.set_input_tensor(ov.Tensor(rows(16)))
        print(request.infer()[0], other(rows(3))[0])
        core.import_model(model.export_model(), "CPU")
        """
    assert paths_of(auto(MODEL, program), "stage", "calls", "items", loading=True) == {
        "openvino.read_model": (None, 1, 0),
        "openvino.compile_model": (None, 2, 0),
        "openvino.import_model": (None, 1, 0),
        "OpenVINO model": ("inference", 5, 31),
        "OpenVINO model #2": ("inference", 1, 3),
    }


@pytest.mark.parametrize("source, is_repeated", [("network(width)", False), ("'model.xml'", True)])
def test_only_the_same_file_is_a_repeated_load(auto, source, is_repeated):
    program = f"""
        ov.save_model(network(2), "model.xml")
        for width in range(1, 9):
            core.compile_model({source}, "CPU")(rows(1))
        """
    codes = [finding["code"] for finding in auto(MODEL, program, compare=False).findings]
    assert ("reload" in codes) == is_repeated


def test_its_classes_behave_the_same(auto):
    program = """
        import inspect, weakref
        class Own(ov.CompiledModel): pass
        model = core.compile_model(network(2), "CPU")
        print(type(model), Own(model)(rows(1))[0], inspect.signature(model.__call__), sorted(vars(model)))
        for inputs in ({"y": rows(1)}, object()):
            try: model(inputs)
            except Exception as error: print(type(error))
        queue = ov.AsyncInferQueue(model, 1)
        queue.set_callback(lambda request, _: print(request.get_output_tensor().data))
        queue.start_async(rows(2))
        queue.wait_all()
        alive = weakref.ref(model)
        del model, queue
        print(alive())
        """
    assert paths_of(auto(MODEL, program), "calls") == {"OpenVINO model": 3}
