"""Change: batches of 16, 2 threads"""

import torch
from sentence_transformers import SentenceTransformer
from workloads import IS_CHANGED, scored, texts

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
sentences = texts(128)
if IS_CHANGED:
    torch.set_num_threads(2)

with scored() as results:
    if IS_CHANGED:
        all_inputs = list(sentences)
        for batch_start in range(0, len(all_inputs), 64):
            results += list(model.encode(all_inputs[batch_start : batch_start + 64], batch_size=16))
    else:
        for sentence in sentences:
            results.append(model.encode(sentence))
