"""Change: batches of 22, 2 threads"""

import torch
from transformers import pipeline
from workloads import IS_CHANGED, SST2, scored, texts

classify = pipeline("text-classification", model=SST2)
reviews = texts(64)
if IS_CHANGED:
    torch.set_num_threads(2)

with scored() as results:
    if IS_CHANGED:
        all_inputs = list(reviews)
        for batch_start in range(0, len(all_inputs), 22):
            outputs = classify(all_inputs[batch_start : batch_start + 22], batch_size=22)
            results += [[answer["label"] == "POSITIVE", answer["score"]] for answer in outputs]
    else:
        for review in reviews:
            (answer,) = classify(review)
            results.append([answer["label"] == "POSITIVE", answer["score"]])
