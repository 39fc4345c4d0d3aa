"""Change: padded to the longest, batches of 16, no_grad, 2 threads"""

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from workloads import IS_CHANGED, SST2, scored, texts

tokenizer = AutoTokenizer.from_pretrained(SST2)
model = AutoModelForSequenceClassification.from_pretrained(SST2)
reviews = texts(32)
if IS_CHANGED:
    torch.set_num_threads(2)

with scored() as results:
    if IS_CHANGED:
        all_texts = list(reviews)
        for batch_start in range(0, len(all_texts), 16):
            batch = all_texts[batch_start : batch_start + 16]
            tokens = tokenizer(batch, padding="longest", max_length=64, return_tensors="pt")
            with torch.no_grad():
                logits = model(**tokens).logits
            results += logits.tolist()
    else:
        for review in reviews:
            tokens = tokenizer(review, padding="max_length", max_length=64, return_tensors="pt")
            logits = model(**tokens).logits
            results += logits.tolist()
