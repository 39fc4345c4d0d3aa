"""The adapters whose other tests are `warm`, in a user's order: pipeinstr starts first, then the library is imported.

All of them share one program, since the imports take seconds.
"""

import importlib.util

import pytest
from support import paths_of

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not importlib.util.find_spec("diffusers"), reason="needs transformers and diffusers"),
]

PROGRAM = """
import sys
assert "pipeinstr" in sys.modules and "torch" not in sys.modules
import contextlib, diffusers, huggingface_hub, joblib, numpy as np, safetensors.torch, tokenizers, torch, transformers

net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.5))
for _ in range(3): net(torch.ones(4, 2))
torch.save(net.state_dict(), "net.pt"); torch.load("net.pt")
safetensors.torch.save_file(net.state_dict(), "net.safetensors"); safetensors.torch.load_file("net.safetensors")
joblib.dump(1, "one.joblib"); joblib.load("one.joblib")
with contextlib.suppress(OSError): huggingface_hub.hf_hub_download("no/model", "file", local_files_only=True)

words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0, "a": 1}, "?"))
transformers.PreTrainedTokenizerFast(tokenizer_object=words)(["a"])
transformers.Wav2Vec2FeatureExtractor()(np.zeros(400, "float32"), sampling_rate=16000)
config = transformers.GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=None)
config.save_pretrained("tiny")
model = transformers.GPT2LMHeadModel(transformers.AutoConfig.from_pretrained("tiny")).eval()
model.generate(torch.tensor([[1, 2]]), max_new_tokens=20, bad_words_ids=[[4, 5]], use_cache=False)

scheduler = diffusers.DDIMScheduler()
scheduler.set_timesteps(1)
scheduler.step(torch.ones(1, 2), 0, torch.ones(1, 2))
"""


def test_libraries_that_are_imported_after_pipeinstr(auto):
    report = auto(PROGRAM, compare=False)
    assert paths_of(report, "calls", loading=True) == {
        "Sequential": 3,
        "torch.load": 1,
        "safetensors.load_file": 1,
        "joblib.load": 1,
        "hf_hub_download": 1,
        "tokenize": 1,
        "Wav2Vec2FeatureExtractor": 1,
        "AutoConfig.from_pretrained": 1,
        "generate": 1,
        "generate > prefill": 1,
        "generate > decode": 19,
        "generate > NoBadWordsLogitsProcessor": 20,
        "scheduler step": 1,
    }
    assert {"train-mode", "kv-cache-off"} <= {finding["code"] for finding in report.findings}
