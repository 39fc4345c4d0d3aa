"""Change: batches of 8"""

from transformers import AutoModelForCausalLM, AutoTokenizer
from workloads import IS_CHANGED, scored, texts

tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")
model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
prompts = texts(8)
if IS_CHANGED:
    tokenizer.padding_side = "left"
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

with scored() as results:
    if IS_CHANGED:
        all_texts = list(prompts)
        for batch_start in range(0, len(all_texts), 8):
            tokens = tokenizer(all_texts[batch_start : batch_start + 8], return_tensors="pt", padding="longest")
            outputs = model.generate(**tokens, max_new_tokens=8, min_new_tokens=8, do_sample=False)
            results += tokenizer.batch_decode(outputs, skip_special_tokens=True)
    else:
        for prompt in prompts:
            tokens = tokenizer(prompt, return_tensors="pt")
            outputs = model.generate(**tokens, max_new_tokens=8, min_new_tokens=8, do_sample=False)
            results += tokenizer.batch_decode(outputs, skip_special_tokens=True)
