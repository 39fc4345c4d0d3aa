"""Change: none"""

import os

import torch
from sentence_transformers import SentenceTransformer
from workloads import scored, texts

torch.set_num_threads(len(os.sched_getaffinity(0)))
model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
sentences = texts(320)

with scored() as results:
    results += list(model.encode(sentences, batch_size=32))
