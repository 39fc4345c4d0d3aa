"""Sentiment analysis with DistilBERT, timed by stage.

INFER_BENCHMARK=1 python examples/predict.py [TEXT_FILE] [--batch N]
"""

import argparse
from pathlib import Path

import torch
from texts import read_texts
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from pipeinstr import benchmark

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


# `items` gives each call's real batch size, so that a short last batch is counted as it is.
@benchmark.timeit_with_options(items=lambda self, texts: len(texts))
class Predictor:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()

    def __call__(self, texts: list[str]) -> list[tuple[str, float]]:
        return self.decode(self.run_model(self.tokenize(texts)))

    @benchmark.timeit
    def tokenize(self, texts: list[str]) -> dict[str, torch.Tensor]:
        return self.tokenizer(texts, padding=True, truncation=True, return_tensors="pt")

    @benchmark.timeit_with_options(stage="inference")
    @torch.inference_mode()
    def run_model(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        return self.model(**batch).logits

    @benchmark.timeit
    def decode(self, logits: torch.Tensor) -> list[tuple[str, float]]:
        scores, classes = logits.softmax(-1).max(-1)
        return [(self.model.config.id2label[c], s) for c, s in zip(classes.tolist(), scores.tolist(), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Classify each line of a text file as positive or negative.")
    parser.add_argument("file", nargs="?", type=Path, help="one text a line (default: the bundled reviews)")
    parser.add_argument("--batch", type=int, default=3, help="texts per batch (default: 3)")
    args = parser.parse_args()
    if args.batch < 1:
        parser.error("--batch must be 1 or more")
    texts = read_texts(args.file)
    predictor = Predictor()

    benchmark.start_warmup()
    predictor(texts[: args.batch])
    benchmark.stop_warmup()

    for start in range(0, len(texts), args.batch):
        batch = texts[start : start + args.batch]
        for text, (label, score) in zip(batch, predictor(batch), strict=True):
            print(f"{label:8} {score:.2f}  {text[:80]}")
    benchmark.collect(args.batch)


if __name__ == "__main__":
    main()
