import asyncio
from time import perf_counter

from steps import PASSES, infer, nms, prepare, spent, stopwatch


async def fetch():
    start = perf_counter()
    await asyncio.sleep(0.002)
    spent["preprocessing"] += perf_counter() - start


async def main():
    with stopwatch():
        for _ in range(PASSES):
            await fetch()
            nms(infer(prepare()))


asyncio.run(main())
