"""Each library's calls are kept and replayed, and the lines that are printed run as they are."""

import textwrap

import pytest
from tune_programs import EVERY_CALL_ALIKE, by_code

pytestmark = pytest.mark.slow

TOKENIZER = """
import torch, transformers
from tokenizers import Tokenizer, models, pre_tokenizers
torch.manual_seed(0)
words = Tokenizer(models.WordLevel({word: at for at, word in enumerate(["[PAD]", "[END]", *"abcdef"])}, "[END]"))
words.pre_tokenizer = pre_tokenizers.Whitespace()
tokenizer = transformers.PreTrainedTokenizerFast(
    tokenizer_object=words, pad_token="[PAD]", eos_token="[END]", model_input_names=["input_ids", "attention_mask"]
)
texts = ["a b", "c", "d e f a", "b b c", "f e", "a", "c d e", "e e e e e"]
"""
BERT = """
config = transformers.BertConfig(
    vocab_size=8, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
)
bert = transformers.BertForSequenceClassification(config).eval()
"""
TABLE = """
import numpy, pandas
table = pandas.DataFrame(numpy.random.default_rng(0).normal(size=(16, 3)), columns=list("abc"))
labels = (table.a > 0).astype(int)
rows = [table.iloc[[at]] for at in range(16)]
"""


@pytest.fixture
def tune(auto, script):
    """Tries these remedies on the loop, then runs every change in the loop's place. Gives the trials by code."""

    def run(codes, *setup, loop, paste=True, then="pass"):
        parts = EVERY_CALL_ALIKE, f"only(*{codes.split()})", *setup
        report = auto(*parts, loop, compare=False, INFER_BENCHMARK_TUNE=1)
        assert [trial for trial in report.trials if trial["gain"] is None] == []
        if paste:
            changes = [trial["change"] for trial in report.trials]
            one_pass = textwrap.dedent(loop).strip() + "\n    break"  # it defines the loop's names
            script(*setup, one_pass, f"for change in {changes!r}: exec(change); {then}")
        return by_code(report)

    return run


def keeps_results(*trials):
    return all(trial["outputs"] in ("identical", "close") for trial in trials)


@pytest.mark.warm("transformers")
def test_a_model_with_padded_texts(tune):
    pytest.importorskip("transformers")
    loop = """
    for text in texts:
        tokens = tokenizer(text, padding="max_length", max_length=16, return_tensors="pt")
        hidden = bert.bert(**tokens).last_hidden_state
    """
    trials = tune("trim-padding batch int8", TOKENIZER, BERT, loop=loop)
    assert keeps_results(trials["trim-padding"], trials["batch"])
    assert trials["int8"]["outputs"] == "different"
    assert "padding='longest'" in trials["trim-padding"]["change"]
    assert (
        "tokens = tokenizer(all_texts[batch_start : batch_start + 8], padding='max_length'" in trials["batch"]["change"]
    )


@pytest.mark.warm("transformers")
def test_a_pipeline(tune):
    pytest.importorskip("transformers")
    pipeline = "classify = transformers.pipeline('text-classification', model=bert, tokenizer=tokenizer)"
    trials = tune("batch", TOKENIZER, BERT, pipeline, loop="for text in texts:\n    classify(text)")
    assert {trial["operation"] for trial in trials.values()} == {"TextClassificationPipeline"}
    assert keeps_results(trials["batch"])
    assert "outputs = classify(all_inputs[batch_start : batch_start + 8], batch_size=8)" in trials["batch"]["change"]


@pytest.mark.warm("transformers")
def test_generate(tune):
    pytest.importorskip("transformers")
    gpt = """
    config = transformers.GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=1, eos_token_id=1)
    gpt = transformers.GPT2LMHeadModel(config).eval()
    """
    loop = """
    for text in texts:
        ids = tokenizer(text, return_tensors="pt").input_ids
        new = gpt.generate(ids, max_new_tokens=3, use_cache=False)
    """
    trials = tune("kv-cache batch", TOKENIZER, gpt, loop=loop)
    assert trials["kv-cache"]["labels_changed"] == trials["batch"]["labels_changed"] == 0
    assert "new = gpt.generate(ids, max_new_tokens=3, use_cache=True)" in trials["kv-cache"]["change"]
    assert "tokenizer.padding_side = 'left'" in trials["batch"]["change"]


@pytest.mark.warm("transformers")
def test_sentence_transformers(tune):
    pytest.importorskip("transformers")
    encoder = """
    from sentence_transformers import SentenceTransformer
    bert.bert.save_pretrained("tiny"), tokenizer.save_pretrained("tiny")
    encoder = SentenceTransformer("tiny", local_files_only=True)
    """
    loop = "for _ in range(3):\n    encoder.encode(texts, batch_size=1)"
    trials = tune("batch", TOKENIZER, BERT, encoder, loop=loop, paste=False)
    assert keeps_results(trials["batch"])
    assert trials["batch"]["change"].endswith("encoder.encode(texts, batch_size=4)")


@pytest.mark.warm("torch")
def test_weights_of_a_convolution(tune):
    pytest.importorskip("torch")
    nets = """
    import torch
    net = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.Flatten(), torch.nn.Linear(16, 2))
    net[2].weight.data[0, :4] = 1e-40
    images = torch.randn(4, 1, 3, 4, 4)
    """
    loop = "for image in images:\n    scores = net(image)"
    trials = tune("channels-last flush-denormals inference-mode", nets, loop=loop, then="scores /= 2")
    assert keeps_results(trials["channels-last"], trials["flush-denormals"])
    trials = tune("float32", nets, "net, images = net.double(), images.double()", loop=loop)
    assert trials["float32"]["outputs"] == "close"


@pytest.mark.warm("torch")
def test_a_missing_package_is_named(auto):
    pytest.importorskip("torch")
    program = """
    import sys, torch
    only("onnxruntime")
    sys.modules["onnxscript"] = None
    net = torch.nn.Linear(2, 2)
    for row in torch.ones(50, 1, 2):
        net(row)
    """
    (trial,) = auto(EVERY_CALL_ALIKE, program, compare=False, INFER_BENCHMARK_TUNE=1).trials
    assert trial["status"] == "skipped"
    assert "pip install" in trial["reason"] and "onnxscript" in trial["reason"]


@pytest.mark.warm("torch")
def test_exporting_to_onnxruntime(tune):
    pytest.importorskip("onnxscript")
    net = """
    import torch
    class Sum(torch.nn.Linear):
        def forward(self, values, attention_mask):
            return super().forward((values * attention_mask[..., None]).sum(1))
    net = Sum(2, 2).eval()
    batches = [(torch.randn(2, 6, 2), torch.arange(6).expand(2, 6) < length) for length in (1, 2, 3, 4)]
    """
    loop = "for values, mask in batches:\n    net(values, attention_mask=mask)"
    trial = tune("onnxruntime", net, loop=loop, paste=False)["onnxruntime"]  # the trial runs the printed function
    assert keeps_results(trial)
    assert trial["change"].endswith("outputs = run_onnx({'values': values, 'attention_mask': mask})")


def test_an_onnxruntime_session(tune):
    pytest.importorskip("onnx")
    session = """
    import numpy, onnx.parser, onnxruntime
    graph = onnx.parser.parse_model('''
        <ir_version: 8, opset_import: ["" : 17]>
        masked (float[N, L] values, float[N, L] attention_mask) => (float[N, L] hidden) {
            hidden = Mul(values, attention_mask)
        }
    ''')
    onnx.save(graph, "masked.onnx")
    session = onnxruntime.InferenceSession("masked.onnx")
    masks = [numpy.float32([numpy.arange(6) <= at % 4]) for at in range(8)]
    feeds = [{"values": 2 * mask + 1, "attention_mask": mask} for mask in masks]
    """
    trials = tune("trim-padding batch threads", session, loop="for one in feeds:\n    session.run(None, one)")
    assert keeps_results(trials["trim-padding"], trials["batch"], trials["threads"])


def test_scikit_learn(tune):
    pytest.importorskip("sklearn")
    model = """
    from sklearn.neighbors import KNeighborsClassifier
    model = KNeighborsClassifier(1, algorithm="brute", n_jobs=2).fit(table, labels)
    """
    trials = tune("plain-array batch threads", TABLE, model, loop="for row in rows[:4]:\n    model.predict(row)")
    assert [trials[code]["outputs"] for code in ("plain-array", "batch", "threads")] == ["identical"] * 3
    assert "model.set_params(n_jobs=1)" in trials["threads"]["change"]


@pytest.mark.parametrize(
    ("package", "training", "call"),
    [
        ("lightgbm", "lightgbm.train({'verbose': -1}, lightgbm.Dataset(table, labels), 2)", "predict(row)"),
        ("xgboost", "xgboost.train({}, xgboost.DMatrix(table, labels), 2)", "inplace_predict(row)"),
    ],
    ids=["lightgbm", "xgboost"],
)
def test_boosters(tune, package, training, call):
    pytest.importorskip(package)
    booster = f"import {package}; booster = {training}"
    loop = f"for row in rows[:4]:\n    booster.{call}"
    trials = tune("batch threads", TABLE, booster, loop=loop, paste=False)
    assert keeps_results(*trials.values())
    assert trials["combined"]["status"] == "faster"
