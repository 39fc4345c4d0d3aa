"""Streams tokens from distilgpt2. The Streams table gives the time to the first token, and the gaps after it.

INFER_BENCHMARK=1 python examples/stream_tokens.py
"""

from collections.abc import Iterator

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from pipeinstr import benchmark

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The ferry left at dawn, and", "My favourite film is", "Once the rain stopped,", "The recipe calls for"]

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = benchmark.timeit_with_options("model", stage="inference")(AutoModelForCausalLM.from_pretrained(MODEL).eval())


@benchmark.timeit
def stream(prompt: str, length: int = 30) -> Iterator[str]:
    with benchmark.span("tokenize"):
        tokens, cache = tokenizer(prompt, return_tensors="pt").input_ids, None
    for _ in range(length):
        with torch.inference_mode():
            output = model(tokens, past_key_values=cache, use_cache=True)
        with benchmark.span("pick token"):
            tokens, cache = output.logits[:, -1:].argmax(-1), output.past_key_values
            text = tokenizer.decode(tokens[0])
        yield text


if __name__ == "__main__":
    for prompt in PROMPTS:
        print(prompt, end="")
        for text in stream(prompt):
            print(text.replace("\n", " "), end="", flush=True)
        print()
