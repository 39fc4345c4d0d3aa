"""DistilBERT on two ranks. Rank 1 is given the long texts, and the report shows it as a straggler.

INFER_BENCHMARK=1 torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/ranks.py
"""

import torch.distributed as dist
from predict import Predictor
from texts import read_texts

from pipeinstr import benchmark

dist.init_process_group("gloo")
rank, ranks = dist.get_rank(), dist.get_world_size()
texts = sorted(read_texts(), key=len)
share = texts[len(texts) * rank // ranks : len(texts) * (rank + 1) // ranks]

predictor = Predictor()
predictor(share[:3])
benchmark.reset()  # each rank drops its own warm-up
for start in range(0, len(share), 3):
    predictor(share[start : start + 3])
dist.destroy_process_group()
