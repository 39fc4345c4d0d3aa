"""Classifies reviews, with three common mistakes for pipeinstr to find. Its argument is a file with one text a line."""

import sys

from texts import read_texts
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

reviews = read_texts(*sys.argv[1:])
tokenizer = AutoTokenizer.from_pretrained(NAME)
model = AutoModelForSequenceClassification.from_pretrained(NAME)
for review in reviews:
    tokens = tokenizer(review, padding="max_length", max_length=128, truncation=True, return_tensors="pt")
    label = model(**tokens).logits.argmax().item()
    print(model.config.id2label[label], review)
