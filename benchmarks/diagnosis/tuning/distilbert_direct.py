"""Change: padded to the longest"""

from transformers import AutoModelForSequenceClassification, AutoTokenizer
from workloads import IS_CHANGED, SST2, scored, texts

tokenizer = AutoTokenizer.from_pretrained(SST2)
model = AutoModelForSequenceClassification.from_pretrained(SST2)
reviews = texts(32)

with scored() as results:
    if IS_CHANGED:
        for review in reviews:
            tokens = tokenizer(review, padding="longest", max_length=64, return_tensors="pt")
            logits = model(**tokens).logits
            results += logits.tolist()
    else:
        for review in reviews:
            tokens = tokenizer(review, padding="max_length", max_length=64, return_tensors="pt")
            logits = model(**tokens).logits
            results += logits.tolist()
