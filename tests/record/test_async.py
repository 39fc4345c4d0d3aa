import asyncio
import gc

import pytest
from support import summary


def test_a_coroutine_includes_its_awaits(bm):
    @bm.named("net", "inference")
    async def net():
        await asyncio.sleep(0)
        bm.work(5)
        return "result"

    @bm.named("serve")
    async def serve():
        async with bm.span("parse"):
            bm.work(2)
        return await asyncio.create_task(net())

    pending = serve()
    bm.work(100)
    assert asyncio.run(pending) == "result"
    assert bm.summary() == summary(2, 5, 0, 0)


def test_a_returned_coroutine_is_timed_to_its_end(bm, recwarn):
    async def slow():
        bm.work(5)

    timed = bm.named("call")(lambda: slow())
    asyncio.run(timed())
    assert bm.paths("calls", "total_ms", "yields") == {"call": (1, 5, None)}
    timed().close()
    gc.collect()
    assert not recwarn


def test_children_side_by_side_give_overlap(bm):
    @bm.named("net", "inference")
    async def net(ms):
        await asyncio.sleep(0)
        bm.work(ms)

    @bm.named("serve")
    async def serve():
        bm.work(1)
        await asyncio.gather(net(4), net(2))

    asyncio.run(serve())
    assert list(bm.summary().items()) == list(summary(0, 10, 0, 1, Overlap=4).items())


def test_tasks_that_outlive_or_follow_their_parent(bm):
    @bm.named("log")
    async def log():
        bm.work(1)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        bm.op("write", 10)()

    @bm.named("serve")
    async def serve():
        early = asyncio.create_task(log())
        await asyncio.sleep(0)
        bm.op("net", 2, stage="inference")()
        return early, asyncio.create_task(bm.named("audit")(asyncio.sleep)(0))

    async def main():
        await asyncio.gather(*await serve())

    asyncio.run(main())
    assert bm.paths("total_ms")["serve > log"] == 13
    assert "audit" in bm.paths()
    assert bm.summary() == summary(3, 2, 0, 0, Overlap=2)
    assert "10.000 ms of write came after the caller had ended" in bm.notes()


@pytest.mark.parametrize("style", ["generator function", "returned"])
def test_async_generator(bm, style):
    log = []

    async def talk():
        try:
            bm.work(3)
            received = yield "ready"
            try:
                yield received
            except KeyError:
                bm.work(1)
                yield "caught"
        finally:
            await asyncio.sleep(0)
            bm.work(2)
            log.append("closed")

    timed = bm.named("talk")(talk if style == "generator function" else lambda: talk())

    async def main():
        stream = timed()
        log.extend([await anext(stream), bm.work(100), await stream.asend(7), await stream.athrow(KeyError())])
        await stream.aclose()
        log.append([item async for item in timed()])

    asyncio.run(main())
    assert log == ["ready", None, 7, "caught", "closed", "closed", ["ready", None]]
    assert bm.paths("calls", "errors", "total_ms", "yields") == {"talk": (2, 0, 11, 5)}


def test_async_chain(bm):
    def stage(name, ms):
        @bm.named(name)
        async def transform(items):
            async for item in items:
                await asyncio.sleep(0)
                bm.work(ms)
                yield item

        return transform

    async def numbers():
        yield 1
        yield 2

    @bm.named("main")
    async def main():
        return [item async for item in stage("post", 2)(stage("infer", 5)(stage("read", 1)(numbers())))]

    assert asyncio.run(main()) == [1, 2]
    assert bm.detail() == [("read", 2), ("infer", 10), ("post", 4)]


def test_an_async_generator_left_to_the_loop_closes_quietly(bm, caplog):
    kept, log = [], []

    @bm.timeit
    async def stream():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            log.append("closed")

    async def main():
        kept.append(stream())
        await anext(kept[0])

    asyncio.run(main())
    assert (log, caplog.text) == (["closed"], "")


def test_thousands_of_children_at_once(bm):
    async def one():
        await asyncio.sleep(0)
        bm.work(1)

    @bm.named("serve")
    async def serve():
        await asyncio.gather(*(bm.named("one")(one)() for _ in range(4000)))

    asyncio.run(serve())
    assert bm.paths("calls") == {"serve": 1, "serve > one": 4000}


def test_a_recursive_task_that_outlives_its_parent_is_noted(bm):
    tasks = []

    @bm.named("job")
    async def job(again):
        if again:
            tasks.append(asyncio.create_task(job(False)))
        for _ in range(1 if again else 3):
            await asyncio.sleep(0)

    async def main():
        await job(True)
        await tasks[0]

    asyncio.run(main())
    assert "job started itself as a task that outlived it" in bm.notes()
