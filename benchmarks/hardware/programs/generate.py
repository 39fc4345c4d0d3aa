"""transformers' `generate`, with random weights. Each token is many small kernels and a wait."""

import torch
from materials import DEVICE, IS_GPU, host_work, print_seconds_of, warm_up
from transformers import GPT2Config, GPT2LMHeadModel

LAYERS, WIDTH, TOKENS = (6, 512, 24) if IS_GPU else (1, 32, 3)
config = GPT2Config(n_layer=LAYERS, n_embd=WIDTH, n_head=8, vocab_size=1000, bos_token_id=0, eos_token_id=0)
model = GPT2LMHeadModel(config).to(DEVICE).eval()


def preprocess():
    host_work(60_000)
    return torch.randint(1, 1000, (1, 16)).to(DEVICE)


def infer(prompt):
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    return model.generate(prompt, attention_mask=torch.ones_like(prompt), do_sample=False, pad_token_id=0, **lengths)


def postprocess(tokens):
    host_work(30_000)
    return tokens.tolist()


def run(passes):
    for _ in range(passes):
        prompt = preprocess()
        tokens = infer(prompt)
        postprocess(tokens)


warm_up(lambda: postprocess(infer(preprocess())))
if __name__ == "__main__":
    print_seconds_of(run)
