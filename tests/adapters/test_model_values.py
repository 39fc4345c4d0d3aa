"""What is read of a model's weights and inputs."""

import io
import struct

import pytest

from pipeinstr.adapters.onnx_weights import denormals_per_million
from pipeinstr.adapters.sequences import SequenceWatcher
from pipeinstr.model.labels import PAST_THE_LONGEST

np = pytest.importorskip("numpy")


def nested(number, content):
    """A protobuf field, with its length in three bytes."""
    size = len(content)
    return bytes([number << 3 | 2, size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + content


def tensor(value, name=b"w", data_type=1):
    return bytes([2 << 3, data_type]) + nested(8, name) + nested(9, struct.pack("<1000f", *[value] * 1000))


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (nested(5, tensor(1e-40)) + nested(5, tensor(0.5)), 500_000),
        (nested(1, nested(5, nested(5, tensor(1e-40)))), 1_000_000),
        (nested(5, tensor(0.0)), 0),
        (nested(5, tensor(1e-40, data_type=6)), 0),
        (nested(5, tensor(1e-40, name=b"word_embeddings")), 0),
    ],
    ids=["initializer", "constant", "zeros", "integers", "embedding"],
)
def test_denormals_in_an_onnx_file(graph, expected):
    assert denormals_per_million(io.BytesIO(b"\x08\x09" + nested(7, graph))) == expected


def ids(length, start=0):
    return np.arange(start, start + length)[None]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        (lambda n: {"input_ids": ids(n)}, True),
        (lambda n: {"src": ids(9), "tgt": ids(n).T}, True),
        (lambda n: {"input_ids": ids(n, start=n)}, False),
        (lambda n: {"input_ids": ids(5)}, False),
        (lambda n: {"0": ids(1), "1": ids(n)}, False),
        (lambda n: {"input_ids": ids(n), "past_key_values": ()}, False),
    ],
    ids=["prefix", "sequence-first", "sorted-texts", "steady", "new-token-and-positions", "cache"],
)
def test_a_sequence_that_grows(inputs, expected):
    watcher = SequenceWatcher()
    assert any(watcher.has_grown(inputs(length)) for length in range(3, 7)) == expected


def test_the_tokenizers_package_pads_to_a_fixed_length():
    tokenizers = pytest.importorskip("tokenizers")
    from pipeinstr.adapters.tokenizers import _token_counts

    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, unk_token="a"))
    tokenizer.enable_padding(length=8)
    assert _token_counts(tokenizer.encode_batch(["a", "a"]), tokenizer)[PAST_THE_LONGEST] == 14


TOKENS = """
import torch
torch.set_grad_enabled(False)
class Net(torch.nn.Module):
    def __init__(self, weight=1.0):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((32, 32), weight))
    def forward(self, input_ids, attention_mask=None):
        work(10)
        return input_ids[:, -1:] + 1
padded, decoder, decayed = Net(), Net(), Net(1e-40)
ids, mask = torch.ones(2, 16, dtype=torch.long), torch.zeros(2, 16, dtype=torch.long)
mask[:, :4] = 1
for _ in range(10):
    padded(ids, mask)
for _ in range(10):
    decayed(ids)
for _ in range(10):
    ids = torch.cat([ids, decoder(ids)], 1)
"""


@pytest.mark.slow
@pytest.mark.warm("torch")
def test_torch_models(auto):
    pytest.importorskip("torch")
    shares = {finding["code"]: finding["share"] for finding in auto(TOKENS, fake_time=True).findings}
    assert shares == {"padding": 0.75, "denormals": 1, "kv-cache-off": 1}
