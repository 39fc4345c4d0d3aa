"""three_mistakes.py after following its findings: no gradients, ten reviews at a time, and no needless padding."""

import sys

import torch
from texts import read_texts
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

reviews = sorted(read_texts(*sys.argv[1:]), key=len)
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSequenceClassification.from_pretrained(NAME)
for start in range(0, len(reviews), 10):
    batch = reviews[start : start + 10]
    tokens = tokenizer(batch, padding="longest", max_length=128, truncation=True, return_tensors="pt")
    with torch.inference_mode():
        labels = model(**tokens).logits.argmax(-1).tolist()
    for label, review in zip(labels, batch, strict=True):
        print(model.config.id2label[label], review)
