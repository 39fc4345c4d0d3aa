"""Runs seeded random programs of nested calls, exceptions, generators, tasks, reports and resets."""

import asyncio
import contextlib
import random
from collections import Counter


def random_program(bm, seed, concurrent, resets):
    """Returns the calls made and the milliseconds worked, by operation."""
    rng = random.Random(seed)
    calls, own_ms = Counter(), Counter()
    stages = {}

    def pick(depth):
        name = f"{rng.choice('abc')}{depth}"  # never its own parent, which would be recursion
        return name, stages.setdefault(name, rng.choice([None] * 6 + ["preprocessing", "inference", "postprocessing"]))

    def work(name):
        ms = rng.randint(0, 9)
        own_ms[name] += ms
        bm.work(ms)

    def body(name, depth):
        work(name)
        for _ in range(rng.randint(0, 3) if depth < 3 else 0):
            with contextlib.suppress(KeyError):
                rng.choice(kinds)(depth + 1)
            work(name)
        chance = rng.random()
        if chance < 0.08:
            raise KeyError
        if chance < 0.11:
            bm.report()
        elif resets and chance < 0.13:
            bm.reset()

    def function(depth):
        name, stage = pick(depth)
        calls[name] += 1
        bm.named(name, stage)(body)(name, depth)

    def block(depth):
        name, stage = pick(depth)
        calls[name] += 1
        with bm.span(name, stage=stage):
            body(name, depth)

    def make_generator(depth, feeder):
        name, stage = pick(depth)

        def steps(items):
            calls[name] += 1
            for _ in items:
                body(name, depth)
                yield
            work(name)

        return bm.named(name, stage)(steps)(feeder)

    def generator(depth):
        items = range(rng.randint(0, 2))
        for _ in range(rng.randint(1, 2)):
            items = make_generator(depth, items)
        with contextlib.closing(items):
            for _ in items:
                if rng.random() < 0.2:
                    break

    def task(depth, pending):
        name, stage = pick(depth)

        async def run():
            for _ in range(rng.randint(0, 3)):
                work(name)
                await asyncio.sleep(0)
                if depth < 3 and rng.random() < 0.6:
                    child = task(depth + 1, pending)
                    if rng.random() < 0.4:
                        await asyncio.wait([child])
            with contextlib.suppress(KeyError):
                body(name, max(depth, 2))

        pending.append(asyncio.create_task(bm.named(name, stage)(run)()))
        return pending[-1]

    async def serve():
        pending = []
        for _ in range(3):
            task(0, pending)
        while pending:
            await pending.pop()

    kinds = [function, function, block, generator]
    for _ in range(rng.randint(1, 4)):
        with contextlib.suppress(KeyError):
            asyncio.run(serve()) if concurrent else rng.choice(kinds)(0)
    return calls, own_ms
