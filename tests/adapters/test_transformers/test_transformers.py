import pytest
from support import ROOT, paths_of, table_rows

pytest.importorskip("transformers")
pytestmark = [pytest.mark.models, pytest.mark.warm("transformers")]

PRELUDE = f"""
import torch, transformers
from transformers import pipeline
texts = open({str(ROOT / "examples/reviews.txt")!r}).read().splitlines()
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
"""


# On the fake clock, each call of a module with weights, of a tokenizer or of a feature extractor takes 1 ms.
WORK = """
def working(function):
    return lambda *args, **kwargs: work(1) or function(*args, **kwargs)
for cls, name in [
    (torch.nn.Linear, "forward"), (torch.nn.Embedding, "forward"), (torch.nn.LayerNorm, "forward"),
    (transformers.TokenizersBackend, "_encode_plus"), (transformers.TokenizersBackend, "_decode"),
    (transformers.SequenceFeatureExtractor, "pad"),
]:
    setattr(cls, name, working(getattr(cls, name)))
"""


@pytest.fixture
def explained(auto):
    """Like `auto`, and all of the program's work must lie inside the stages."""

    def run(program, **variables):
        report = auto(PRELUDE, WORK, program, fake_time=True, **variables)
        times = {row[0]: row[1] for row in table_rows(report, "Summary Data")}
        assert times["Preprocessing"] > 0
        assert times["Inference"] > 0
        assert times["Other"] == 0
        return report

    return run


def test_text_classification_of_every_kind_of_input(explained):
    program = """
        classify = pipeline("text-classification", SST2)
        class Texts(torch.utils.data.Dataset):
            def __len__(self): return 5
            def __getitem__(self, index): return texts[index]
        print(classify(texts[0], batch_size=4), classify(texts[:10], batch_size=4))
        print(list(classify((text for text in texts[:3]), batch_size=2)))
        results = classify(Texts(), batch_size=2)
        print(len(results), isinstance(results, torch.utils.data.IterableDataset), list(results))
        print(next(iter(classify(text for text in texts))))
        """
    report = explained(program)
    entry = "TextClassificationPipeline"
    assert paths_of(report, "stage", "calls", "items") == {
        entry: (None, 5, 20),
        f"{entry} > preprocess": ("preprocessing", 20, 0),
        f"{entry} > collate": ("preprocessing", 8, 0),
        f"{entry} > forward": ("inference", 10, 20),
        f"{entry} > postprocess": ("postprocessing", 20, 0),
    }
    assert paths_of(report, "counters")[f"{entry} > forward"]["empty batch slots"] == 3
    assert any("are padding" in note for note in report.notes)


def test_preprocessing_in_a_worker(auto):
    report = auto(PRELUDE, "pipeline('text-classification', SST2)(texts[:6], num_workers=1)", compare=False)
    assert paths_of(report, "items")["TextClassificationPipeline"] == paths_of(report, "calls")["preprocess"] == 6


def test_named_entities_in_chunks(explained):
    program = """
        tag = pipeline("token-classification", "dslim/bert-base-NER", aggregation_strategy="simple")
        tag.tokenizer.model_max_length = 12
        print(tag(["Ada Lovelace wrote to Charles Babbage from London about his engine."] * 3, stride=2))
        """
    report = explained(program)
    entry, preprocess, forward, postprocess = paths_of(report, "calls", "items", "yields").values()
    assert (entry, preprocess[0], postprocess[0]) == ((1, 3, None), 3, 3)
    assert forward[0] == preprocess[2] > 3


def test_speech_to_text(explained):
    program = """
        import numpy as np
        sound = np.sin(np.arange(32000) / 9).astype("float32")
        listen = pipeline("automatic-speech-recognition", "openai/whisper-tiny")
        print(listen([sound] * 2, generate_kwargs={"max_new_tokens": 4}))
        """
    report = explained(program)
    paths = paths_of(report, "calls", "items")
    assert paths["AutomaticSpeechRecognitionPipeline"] == (1, 2)
    assert paths["AutomaticSpeechRecognitionPipeline > forward > generate > prefill"][0] == 2
    assert paths["AutomaticSpeechRecognitionPipeline > forward > generate > WhisperForConditionalGeneration"][0] == 2


def test_generation(explained):
    program = """
        from threading import Thread
        write = pipeline("text-generation", "distilbert/distilgpt2")
        options = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": 50256}
        print(write(texts[:2], **options))
        streamer = transformers.TextIteratorStreamer(write.tokenizer)
        inputs = write.tokenizer(texts[0], return_tensors="pt")
        thread = Thread(target=write.model.generate, kwargs={**inputs, **options, "streamer": streamer})
        thread.start()
        print(list(streamer))
        thread.join()
        """
    report = explained(program, INFER_BENCHMARK_STRICT=1)
    paths = paths_of(report)
    for generate, calls in (("TextGenerationPipeline > forward > generate", 2), ("generate", 1)):
        assert (paths[generate]["yields"], paths[generate]["counters"]) == (6 * calls, {"new tokens": 6 * calls})
        assert (paths[f"{generate} > prefill"]["calls"], paths[f"{generate} > decode"]["calls"]) == (calls, 5 * calls)
        assert paths[generate]["first_item_p50_ms"] >= paths[f"{generate} > prefill"]["min_ms"]
        assert paths[generate]["item_gap_p50_ms"] >= 0.99 * paths[f"{generate} > decode"]["min_ms"]
    assert [paths[step]["stage"] for step in ("tokenize", "generate > stream text")] == [
        "preprocessing",
        "postprocessing",
    ]


def test_every_task_is_hooked(auto):
    """Each task's real class and steps, on stand-in input: most have no small pretrained model."""
    program = """
        import contextlib, importlib, unittest.mock
        for task in transformers.pipelines.SUPPORTED_TASKS.values():
            module, _, name = task["impl"].rpartition(".")
            try: cls = getattr(importlib.import_module(module), name)
            except ImportError: continue
            print(name)
            pipe = object.__new__(cls)
            pipe.model, pipe._batch_size = None, None
            for method in ("__call__", "preprocess", "forward", "postprocess"):
                with contextlib.suppress(Exception): next(getattr(pipe, method)(None))
        """
    report = auto(PRELUDE, program, compare=False, warm=None)  # hooked as transformers is imported
    tasks, calls = report.stdout.split(), dict.fromkeys(("preprocess", "forward", "postprocess"), 0)
    for record in report.operations():
        calls[record["path"]] = calls.get(record["path"], 0) + record["calls"]
    assert len(tasks) > 20
    assert {path: calls[path] for path in tasks} == dict.fromkeys(tasks, 1)
    assert [calls[step] for step in ("preprocess", "forward", "postprocess")] == [len(tasks)] * 3


def test_two_models_that_share_their_forward_are_ranked_apart(auto):
    pytest.importorskip("sentence_transformers")
    program = """
        from sentence_transformers import CrossEncoder, SentenceTransformer
        embedder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
        ranker = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
        for _ in range(4):
            embedder.encode("a")
            ranker.predict([("a", "b " * 200)] * 4)
        """
    assert "CrossEncoder.predict > forward (program.py:" in auto(program, compare=False).verdict


def test_embeddings_and_reranking(explained):
    pytest.importorskip("sentence_transformers")
    program = """
        from sentence_transformers import CrossEncoder, SentenceTransformer
        model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
        print(model.encode(texts, batch_size=8).sum(), model.encode_query("one").sum())
        print(CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2").predict([("a", "b"), ("c", "d")]))
        """
    report = explained(program)
    assert paths_of(report, "calls", "items") == {
        "SentenceTransformer.encode": (2, 31),
        "SentenceTransformer.encode > preprocess": (5, 0),
        "SentenceTransformer.encode > forward": (5, 31),
        "CrossEncoder.predict": (1, 2),
        "CrossEncoder.predict > preprocess": (1, 0),
        "CrossEncoder.predict > forward": (1, 2),
        "CrossEncoder.predict > Identity": (1, 2),
    }
