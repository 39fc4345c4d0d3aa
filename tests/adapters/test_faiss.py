"""FAISS. `make test-libraries` runs these."""

import importlib.util

import pytest
from support import paths_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("faiss"), reason="run by `make test-libraries`")

INDEX = """
    import faiss, numpy as np
    X = np.random.default_rng(0).normal(size=(200, 8)).astype("float32")
    flat = faiss.IndexFlatL2(8)
    flat.add(X)
    """


def test_a_search_is_a_step_with_its_queries_as_items(auto):
    program = """
        for description in ("IVF2,Flat", "HNSW4"):
            index = faiss.index_factory(8, description)
            index.train(X)
            index.add(X)
            print(index.search(k=2, x=X[:3]))
        faiss.write_index(flat, "flat.index")
        print(faiss.read_index("flat.index").search(X[:4], 1), flat.range_search(X[:5], 0.1))
        binary = faiss.IndexBinaryFlat(8)
        binary.add(np.arange(9, dtype="uint8")[:, None])
        print(binary.search(np.ones((2, 1), "uint8"), 1))
        """
    report = auto(INDEX, program)
    assert "inference" not in paths_of(report, "stage").values()
    assert paths_of(report, "calls", "items", loading=True) == {
        "faiss.IndexIVFFlat.search": (1, 3),
        "faiss.IndexHNSWFlat.search": (1, 3),
        "faiss.read_index": (1, 0),
        "faiss.IndexFlatL2.search": (1, 4),
        "faiss.IndexFlatL2.range_search": (1, 5),
        "faiss.IndexBinaryFlat.search": (1, 2),
    }


@pytest.mark.parametrize(
    "steps, stage", [("search(); model()", "preprocessing"), ("model(); search()", "postprocessing")]
)
def test_a_search_takes_its_stage_from_its_position(auto, steps, stage):
    program = f"""
        import pipeinstr
        model = pipeinstr.benchmark.timeit_with_options(name="model", stage="inference")(lambda: None)
        def search(): flat.search(X[:1], 1)
        for _ in range(5):
            {steps}
        """
    assert paths_of(auto(INDEX, program, compare=False), "stage")["faiss.IndexFlatL2.search"] == stage


def test_an_index_behaves_the_same(auto):
    program = """
        import inspect, pickle
        class Nearest(faiss.IndexFlatL2):
            def search(self, x): return super().search(x, 1)[1]
        own = Nearest(8)
        own.add(X)
        print(own.search(X[:2]), pickle.loads(pickle.dumps(flat)).search(X[:2], 1), sorted(vars(flat)))
        print(inspect.signature(flat.search), flat.search.__name__)
        try: flat.search(X[:, :3], 1)
        except Exception as error: print(repr(error))
        import torch, faiss.contrib.torch_utils  # which replaces the methods again, and checks their names
        print(flat.search(X[:1], 1), flat.search(torch.from_numpy(X[:1]), 1))
        """
    assert paths_of(auto(INDEX, program), "items")["__main__.Nearest.search"] == 2
