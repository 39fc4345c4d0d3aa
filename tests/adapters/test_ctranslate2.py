"""CTranslate2, on tiny models with random weights. `make test-libraries` runs these."""

import importlib.util

import pytest
from support import paths_of

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("ctranslate2"), reason="run by `make test-libraries`")

MODELS = """
    import os, sys, numpy as np
    sys.modules["torch"] = None  # the specs would import it, which is slow
    import ctranslate2
    from ctranslate2 import specs
    WORDS, WIDTH = ["<unk>", "<s>", "</s>", "a", "b", "c"], 8
    random = np.random.default_rng(0)
    def weights(*shape): return random.normal(size=shape).astype("float32")
    def fill(layer, path, value):
        if value is not None: return
        *_, owner, name = path.split("/")
        rows = WIDTH
        if owner.startswith("embeddings") or owner == "projection": rows = len(WORDS)
        elif "self_attention/linear_0" in path: rows = 3 * WIDTH
        elif "/attention/linear_1" in path: rows = 2 * WIDTH
        setattr(layer, name, weights(rows, WIDTH) if name == "weight" else weights(WIDTH))
    def save(spec, folder):
        spec._visit(fill)
        spec.validate()
        spec.optimize()
        os.makedirs(folder, exist_ok=True)
        spec.save(folder)
    spec = specs.TransformerSpec.from_config(1, 2)
    spec.register_source_vocabulary(WORDS)
    spec.register_target_vocabulary(WORDS)
    save(spec, "translator")
    spec = specs.TransformerDecoderModelSpec.from_config(1, 2)
    spec.register_vocabulary(WORDS)
    save(spec, "generator")
    batch = [["a", "b"], ["c"], ["b"]]
    """


def test_translator(auto):
    program = """
        model, short = ctranslate2.Translator("translator"), {"max_decoding_length": 3}
        print(model.translate_batch(batch, **short), model.score_batch(target=batch[:2], source=batch[:2]))
        print(list(model.translate_iterable(batch, **short)), list(model.translate_iterable(iter(batch), **short)))
        print([step.token for step in model.generate_tokens(["a", "b"], **short)])
        print(model.translate_batch(batch, asynchronous=True, **short)[0].result())
        """
    assert paths_of(auto(MODELS, program), "stage", "calls", "items", loading=True) == {
        "Translator()": (None, 1, 0),
        "ctranslate2.Translator.translate_batch": ("inference", 1, 3),
        "ctranslate2.Translator.score_batch": ("inference", 1, 2),
        "ctranslate2.Translator.translate_iterable": ("inference", 2, 3),
        "ctranslate2.Translator.generate_tokens": ("inference", 1, 1),
    }


def test_generator(auto):
    program = """
        model = ctranslate2.Generator("generator")
        print(model.generate_batch(batch, max_length=4))
        ids, lengths = (ctranslate2.StorageView.from_array(np.full(shape, 3, "int32")) for shape in ((2, 3), 2))
        print(np.array(model.forward_batch(ids, lengths)).sum())
        """
    assert paths_of(auto(MODELS, program), "stage", "calls", "items", loading=True) == {
        "Generator()": (None, 1, 0),
        "ctranslate2.Generator.generate_batch": ("inference", 1, 3),
        "ctranslate2.Generator.forward_batch": ("inference", 1, 2),
    }


def test_its_native_classes_behave_the_same(auto):
    program = """
        import inspect, pickle, re, weakref
        from ctranslate2 import Translator
        class Short(Translator):
            def __init__(self): super().__init__("translator")
            def translate_batch(self, source): return super().translate_batch(source, max_decoding_length=2)
        class Unmade(Translator):
            def __init__(self): pass
        model = Translator("translator")
        print(type(model), isinstance(Short(), Translator), Short().translate_batch(batch))
        print(pickle.loads(pickle.dumps(Translator)) is Translator, Translator.translate_batch(model, batch))
        method = model.translate_batch
        print(method.__doc__, method.__name__, method.__self__ is model, inspect.ismethod(method))
        print(Translator.__init__.__doc__, inspect.signature(model.generate_tokens))
        print(inspect.isgeneratorfunction(model.generate_tokens), inspect.isgenerator(model.generate_tokens(["a"])))
        for mistake in (Unmade, Translator, lambda: Translator("none"), lambda: model.translate_batch(5)):
            try: mistake()
            except Exception as error: print(re.sub("0x[0-9a-f]+", "", repr(error)))
        alive = weakref.ref(model)
        del model, method
        print(alive())
        """
    assert paths_of(auto(MODELS, program), "calls")["__main__.Short.translate_batch"] == 1
