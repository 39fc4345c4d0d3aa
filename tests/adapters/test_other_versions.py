"""The adapters on versions other than those of `make test`. `make test-versions` installs them and runs this.

Each dependency group named `versions-NAME` is in a folder of that name, which goes in front of the usual packages.
"""

import os
from pathlib import Path

import pytest
import test_onnx
from support import ROOT, paths_of, table_rows

FOLDER = os.environ.get("PYTEST_OTHER_VERSIONS")
pytestmark = [pytest.mark.skipif(not FOLDER, reason="run by `make test-versions`"), pytest.mark.models]
TEXTS = 'texts = ["a good film", "bad", "it was a very long and dull film", "fine", "no"]'


@pytest.fixture
def auto_with(auto):
    def choose(*names):
        folders = [Path(FOLDER, f"versions-{name}").resolve(strict=True) for name in names]
        path = os.pathsep.join(map(str, [*folders, ROOT / "examples"]))
        return lambda *parts, **options: auto(*parts, PYTHONPATH=path, **options)

    return choose


@pytest.mark.parametrize(
    ("version", "transformers"), [("2", "oldest"), ("3", "oldest"), ("4", "4"), ("5", "4")], ids=lambda name: name
)
def test_sentence_transformers_before_it_had_a_base_model(auto_with, version, transformers):
    program = """
        from sentence_transformers import CrossEncoder, SentenceTransformer
        model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
        print(model.encode(texts, batch_size=8).sum(), model.encode(sentences="one text").sum())
        ranker = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2")
        print(ranker.predict([("a", "b"), ("c", "d"), ("e", "f")]), ranker.predict(("a", "b")))
        """
    report = auto_with(f"sentence-transformers-{version}", f"transformers-{transformers}")(TEXTS, program)
    assert paths_of(report, "stage", "calls", "items") == {
        "SentenceTransformer.encode": (None, 2, 6),
        "SentenceTransformer.encode > preprocess": ("preprocessing", 2, 0),
        "SentenceTransformer.encode > forward": ("inference", 2, 6),
        "CrossEncoder.predict": (None, 2, 4),
        "CrossEncoder.predict > tokenize": ("preprocessing", 2, 0),
        "CrossEncoder.predict > BertForSequenceClassification": ("inference", 2, 4),
        "CrossEncoder.predict > Identity": ("postprocessing", 2, 4),
    }
    assert paths_of(report, "counters")["SentenceTransformer.encode > forward"] == {"empty batch slots": 3}
    assert {"SentenceTransformer()", "CrossEncoder()"} <= set(paths_of(report, loading=True))


@pytest.mark.parametrize("version", ["oldest", "4"])
def test_transformers(auto_with, version):
    program = """
        import numpy as np, transformers
        from transformers import pipeline
        classify = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
        print(classify(texts, batch_size=2))
        write = pipeline("text-generation", "distilbert/distilgpt2")
        inputs = write.tokenizer(texts[0], return_tensors="pt")
        streamer = transformers.TextIteratorStreamer(write.tokenizer)
        options = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": 50256, "repetition_penalty": 1.2}
        print(write.tokenizer.batch_decode(write.model.generate(**inputs, **options, streamer=streamer)))
        transformers.ViTImageProcessor()([np.zeros((8, 8, 3), "uint8")] * 3)
        transformers.WhisperFeatureExtractor()([np.zeros(1600, "float32")] * 2, sampling_rate=16000)
        print(classify.tokenizer.backend_tokenizer.encode_batch(texts)[0].ids)
        """
    report = auto_with(f"transformers-{version}")(TEXTS, program)
    entry = "TextClassificationPipeline"
    assert paths_of(report, "calls", "items") == {
        entry: (1, 5),
        f"{entry} > preprocess": (5, 0),
        f"{entry} > collate": (3, 0),
        f"{entry} > forward": (3, 5),
        f"{entry} > postprocess": (5, 0),
        "tokenize": (1, 0),
        "generate": (1, 1),
        "generate > prefill": (1, 1),
        "generate > decode": (5, 5),
        "generate > RepetitionPenaltyLogitsProcessor": (6, 0),
        "generate > stream text": (7, 0),
        "detokenize": (1, 0),
        "ViTImageProcessor": (1, 3),
        "WhisperFeatureExtractor": (1, 2),
    }
    assert [record["path"] for record in report.operations()].count("tokenize") == 2  # one is the Rust tokenizer's
    assert paths_of(report, "yields", "counters")["generate"] == (6, {"new tokens": 6})
    assert paths_of(report, "calls", loading=True)["pipeline"] == 2


@pytest.mark.parametrize(
    "test",
    [
        test_onnx.test_a_row_for_each_model,
        test_onnx.test_every_way_to_run_counts_its_batch,
        test_onnx.test_run_async_lasts_until_its_callback,
    ],
)
def test_onnxruntime(auto_with, test):
    test(auto_with("onnxruntime"))


def test_rapidocr(auto_with):
    program = """
        import rapidocr
        from pages import draw_pages
        from rapidocr.utils.download_file import DownloadFile
        DownloadFile._make_http_request = None  # its wheel holds the models, and it must fetch nothing else
        ocr = rapidocr.RapidOCR()
        print([ocr(page).txts for page in draw_pages((3, 2))])
        """
    report = auto_with("rapidocr")(program)
    paths = paths_of(report, "stage", "calls")
    for step in ("load image", "resize page", "crop lines"):
        assert paths[f"RapidOCR > {step}"] == ("preprocessing", 2)
    assert paths["RapidOCR > collect results"] == ("postprocessing", 2)
    for model in ("TextDetector", "TextClassifier", "TextRecognizer"):
        steps = [paths[f"RapidOCR > {model} > {step}"][0] for step in ("preprocess", "OrtInferSession", "postprocess")]
        assert steps == ["preprocessing", "inference", "postprocessing"]
        assert paths_of(report, "calls", loading=True)[f"RapidOCR > {model}()"] == 1
    times = {row[0]: row[1] for row in table_rows(report, "Summary Data")}
    assert min(times["Preprocessing"], times["Inference"], times["Postprocessing"]) > 0
