"""An ordinary transformers script, which has never heard of pipeinstr.

INFER_BENCHMARK=auto python examples/classify.py [--batch N]
"""

import argparse

from texts import read_texts
from transformers import pipeline

parser = argparse.ArgumentParser(description="Classify the bundled reviews.")
parser.add_argument("--batch", type=int, default=8)
batch = parser.parse_args().batch

classify = pipeline("text-classification", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
texts = read_texts()
for start in range(0, len(texts), batch):
    print(*(result["label"] for result in classify(texts[start : start + batch], batch_size=batch)))
