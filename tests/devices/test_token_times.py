"""transformers' real `generate` on a simulated device, where a prefill takes 1,000 ms and a decode step 20 ms."""

import json

import pytest
from support import FAKE_TIME, ROOT

pytest.importorskip("transformers")
pytestmark = [pytest.mark.slow, pytest.mark.warm("transformers")]

PROGRAM = f"""
import sys; sys.path.insert(0, {str(ROOT / "tests")!r})
import json, time, torch, transformers
import transformers.generation.utils as utils
from pipeinstr import benchmark
from simulated_device import SimulatedDevice

class Clock:
    def __call__(self): return time.perf_counter_ns()
    now = property(__call__, lambda self, now: work((now - self()) // 1_000_000))

device = SimulatedDevice(Clock())
device.launch(0)
torch.cuda.Stream = device.Stream
for name in ("is_initialized", "is_current_stream_capturing", "current_device", "current_stream", "device_count"):
    setattr(torch.cuda, name, getattr(device, name))
torch._C._cuda_hasPrimaryContext = lambda index: True
class Event(device.Event):
    def __init__(self, **_): super().__init__()
    def synchronize(self): device.clock.now = max(device.clock(), self.at or 0)
torch.Event, torch.cuda.Event = Event, device.Event
check = utils.StopCheck.__call__
utils.StopCheck.__call__ = lambda *args: device.read_result() or check(*args)

sizes = dict(vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes, eos_token_id=None, pad_token_id=0)).eval()
model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: device.launch(1000 if ids[0].shape[1] > 1 else 20))

def generate(**options):
    benchmark.reset()
    model.generate(torch.ones(2, 4, dtype=torch.long), max_new_tokens=5, **options)
    rows = {{row["path"]: row for row in benchmark.report().operations()}}
    figures = [rows["generate"][name] for name in ("yields", "first_item_p50_ms", "item_gap_p50_ms")]
    print(json.dumps(figures + [rows[f"generate > {{phase}}"]["calls"] for phase in ("prefill", "decode")]))

generate()
generate(prefill_chunk_size=2)
utils.DeferredStopCheck.is_supported = lambda *_, **__: True
generate()
generate(stopping_criteria=[lambda ids, _: torch.full([2], ids.shape[1] == 7)])

def compiled(**inputs):  # as in compiled code, no module's call is seen
    device.launch(20)
    return transformers.modeling_outputs.CausalLMOutputWithPast(logits=torch.ones(2, 1, 9), cache=inputs["cache"])
torch.compile, model._valid_auto_compile_criteria = lambda *_, **__: compiled, lambda *_: True
generate()
"""


@pytest.mark.parametrize("mode", ["sync", "events"])
def test_a_token_counts_once_the_device_has_made_it(script, mode):
    switch_on = f"import os; os.environ.update(INFER_BENCHMARK='auto', INFER_BENCHMARK_DEVICE_TIMING='{mode}')"
    done = script(switch_on, FAKE_TIME, PROGRAM)
    assert [json.loads(line) for line in done.stdout.splitlines()] == [
        pytest.approx(figures, rel=0.01)
        for figures in (
            [5, 1000, 20, 1, 4],
            [5, 2000, 20, 2, 4],  # the prompt in two chunks
            [5, 1000, 20, 1, 4],  # the host reads one step behind
            [3, 1000, 20, 1, 3],  # and undoes the last
            [5, 1000, 20, 1, 4],  # compiled
        )
    ]
    assert "does not fit" not in done.stderr
    assert "warning:" not in done.stderr
