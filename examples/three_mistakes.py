"""Classifies reviews with three common mistakes, for pipeinstr to find. docs/findings.md shows its report."""

from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSequenceClassification.from_pretrained(NAME)
for review in Path(__file__).with_name("reviews.txt").read_text("utf-8").splitlines()[:20]:
    tokens = tokenizer(review, padding="max_length", max_length=128, truncation=True, return_tensors="pt")
    label = torch.argmax(model(**tokens).logits)
    print(model.config.id2label[int(label)], review)
