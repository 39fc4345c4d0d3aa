"""A dynamic batcher in front of a small model, with clients that send more at once than a batch holds.

INFER_BENCHMARK=1 python examples/batcher.py [--clients 24] [--max-batch 8] [--wait-ms 2]
"""

import argparse
import asyncio
from contextlib import suppress

import numpy as np

from pipeinstr import benchmark

WIDTH, LAYERS, REQUESTS_EACH = 512, 12, 10
WEIGHTS = np.random.default_rng(0).normal(0, WIDTH**-0.5, (LAYERS, WIDTH, WIDTH)).astype(np.float32)


@benchmark.timeit
def embed(text: str) -> np.ndarray:
    return np.bincount([ord(letter) % WIDTH for letter in text], minlength=WIDTH).astype(np.float32)


@benchmark.timeit_with_options(stage="inference")
def model(rows: np.ndarray) -> np.ndarray:
    for weights in WEIGHTS:
        rows = np.tanh(rows @ weights)
    return rows


@benchmark.timeit
async def classify(queue: asyncio.Queue, text: str) -> int:
    row, answer = embed(text), asyncio.get_running_loop().create_future()
    queue.put_nowait((benchmark.enqueue(), row, answer))
    return int((await answer).argmax())


async def batcher(queue: asyncio.Queue, max_batch: int, wait_s: float) -> None:
    loop = asyncio.get_running_loop()
    while True:
        jobs, deadline = [await queue.get()], loop.time() + wait_s
        with suppress(asyncio.TimeoutError):
            while len(jobs) < max_batch:
                jobs.append(await asyncio.wait_for(queue.get(), deadline - loop.time()))
        tickets, rows, answers = zip(*jobs, strict=True)
        with benchmark.batch(tickets):
            for answer, scores in zip(answers, await asyncio.to_thread(model, np.stack(rows)), strict=True):
                answer.set_result(scores)


async def main(clients: int, max_batch: int, wait_ms: float) -> None:
    queue: asyncio.Queue = asyncio.Queue()

    async def client(number: int) -> list[int]:
        return [await classify(queue, f"text {at} of client {number}") for at in range(REQUESTS_EACH)]

    serving = asyncio.create_task(batcher(queue, max_batch, wait_ms / 1000))
    labels = await asyncio.gather(*map(client, range(clients)))
    serving.cancel()
    print(f"Answered {sum(map(len, labels))} requests.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Send requests to a dynamic batcher in this process.")
    parser.add_argument("--clients", type=int, default=24)
    parser.add_argument("--max-batch", type=int, default=8)
    parser.add_argument("--wait-ms", type=float, default=2, help="how long a batch waits to fill")
    asyncio.run(main(**vars(parser.parse_args())))
