import gc
import inspect
import weakref

import pytest
from support import summary


def source(bm, name="read", count=3, ms=1, stage=None):
    @bm.named(name, stage)
    def read():
        for number in range(count):
            bm.work(ms)
            yield number

    return read


def mapper(bm, name, ms, stage=None):
    @bm.named(name, stage)
    def transform(items):
        for item in items:
            bm.work(ms)
            yield item

    return transform


def test_the_consumers_time_is_not_the_generators(bm):
    @bm.named("stream")
    def stream():
        bm.work(5)
        yield
        bm.work(2)
        yield
        bm.work(4)

    for _ in stream():
        bm.work(100)
    keys = ("calls", "total_ms", "yields", "first_item_p50_ms", "item_gap_p50_ms")
    assert bm.paths(*keys) == {"stream": (1, 11, 2, 5, 2)}
    assert list(bm.logs.values()) == [[11]]


def test_empty(bm):
    assert list(source(bm, count=0)()) == []
    assert bm.paths("calls", "yields", "first_item_p50_ms") == {"read": (1, 0, None)}


@pytest.mark.parametrize("kept", [False, True])
def test_abandoned(bm, kept):
    items = source(bm)()
    next(items)
    if not kept:
        del items
    bm.op("after", 2)()
    assert bm.paths("calls", "errors", "total_ms", "max_ms") == {"read": (1, 0, 1, 1), "after": (1, 0, 2, 2)}


def test_interleaved(bm):
    first, second = source(bm, "first", ms=1), source(bm, "second", ms=2)
    bm.named("main")(lambda: [bm.work(10) for _ in zip(first(), second(), strict=True)])()
    assert bm.paths("calls", "self_ms") == {"main": (1, 30), "main > first": (1, 3), "main > second": (1, 6)}


@pytest.mark.parametrize("style", ["generator function", "returned", "watched"])
def test_a_lazy_chain_is_three_siblings(bm, style):
    def stage(name, ms):
        def transform(items):
            for item in items:
                bm.work(ms)
                yield item

        if style == "watched":
            return lambda items: bm.watch_generator(transform(items), name)
        return bm.named(name)(transform if style == "generator function" else lambda items: transform(items))

    read, net, post = stage("read", 1), stage("infer", 5), stage("post", 2)
    assert bm.named("main")(lambda: list(post(net(read(range(3))))))() == [0, 1, 2]
    assert bm.detail() == [("read", 3), ("infer", 15), ("post", 6)]
    assert bm.summary() == summary(3, 15, 6, 0)
    assert set(bm.paths("calls").values()) == {1}
    assert bm.paths("first_item_p50_ms")["main > post"] == 2


def test_a_lazy_chain_with_no_entry_point(bm):
    list(mapper(bm, "post", 2)(mapper(bm, "net", 5, "inference")(source(bm)())))
    assert bm.summary() == summary(3, 15, 6, 0)


def test_a_feeder_drawn_on_from_deeper_down(bm):
    take = bm.named("take")(lambda items: (bm.work(1), next(items), bm.work(1)))

    @bm.named("batches")
    def batches(items):
        with bm.span("gather"):
            take(items)
            yield
            take(items)

    bm.named("main")(lambda: list(batches(source(bm, ms=10)())))()
    assert list(bm.paths("calls", "total_ms").items()) == [
        ("main", (1, 24)),
        ("main > read", (1, 20)),
        ("main > batches", (1, 4)),
        ("main > batches > gather", (1, 4)),
        ("main > batches > gather > take", (2, 4)),
    ]


def test_a_generator_made_inside_another_is_its_child(bm):
    @bm.named("outer")
    def outer():
        yield from source(bm)()

    list(outer())
    assert bm.paths("self_ms") == {"outer": 0, "outer > read": 3}


def test_it_is_counted_where_it_is_first_resumed(bm):
    items = source(bm)()
    bm.named("peek")(lambda: next(items))()
    bm.named("drain")(lambda: list(items))()
    assert bm.paths("calls", "total_ms") == {
        "peek": (1, 1),
        "peek > read": (1, 1),
        "drain": (1, 2),
        "drain > read": (0, 2),
    }


def test_iterations_of_a_generator_entry_point(bm):
    pad, net, flush = bm.op("pad", 3), bm.op("net", 6, stage="inference"), bm.op("flush", 9)

    @bm.named("predict")
    def predict():
        for number in range(3):
            if number:
                pad()
            net()
            yield from ("one result", "and another of the same batch")
        flush()

    list(predict())
    assert bm.sizes(2) == (3, 2, 6)
    assert bm.summary() == summary(2, 6, 3, 0)
    assert bm.gather_pipeline()[0][0] == [1, "predict", 33]


def test_a_fed_entry_point(bm):
    net, flush = bm.op("net", 6, stage="inference"), bm.op("flush", 3)

    @bm.named("predict")
    def predict(items):
        for _ in items:
            yield net()
        flush()

    list(predict(source(bm)()))
    assert bm.sizes() == (3, 1, 3)
    assert bm.summary() == summary(0, 6, 1, 0)


def test_creation_is_part_of_a_returned_generator(bm):
    @bm.named("predict")
    def predict():
        bm.op("load", 4)()
        return (bm.op("net", 3, stage="inference")() for _ in range(2))

    results = predict()
    assert inspect.isgenerator(results)
    bm.work(100)
    list(results)
    assert bm.sizes() == (2, 1, 2)
    assert bm.paths("calls", "total_ms", "first_item_p50_ms")["predict"] == (1, 10, 3)


def test_a_span_pauses_across_a_yield(bm):
    @bm.named("stream")
    def stream():
        with bm.span("open"):
            bm.work(1)
            yield
            bm.work(2)

    for _ in stream():
        bm.op("consume", 50)()
    assert bm.paths("calls", "total_ms") == {"stream": (1, 3), "stream > open": (1, 3), "consume": (1, 50)}


def echo(log):
    try:
        received = yield "ready"
        try:
            yield received
        except KeyError:
            yield "caught"
        return "done"
    finally:
        log.append("closed")


@pytest.mark.parametrize("style", ["generator function", "returned", "watched"])
def test_the_protocol_passes_through(bm, style):
    timed = {
        "generator function": bm.timeit(echo),
        "returned": bm.timeit(lambda log: echo(log)),
        "watched": lambda log: bm.watch_generator_simple(echo(log), "echo"),
    }[style]
    log = []
    talk = timed(log)
    assert [next(talk), talk.send(7), talk.throw(KeyError())] == ["ready", 7, "caught"]
    with pytest.raises(StopIteration, match="done"):
        next(talk)
    assert list(talk) == []
    closed, failed = timed(log), timed(log)
    next(closed)
    closed.close()
    next(failed)
    with pytest.raises(OSError):
        failed.throw(OSError())
    assert log == ["closed"] * 3
    assert list(bm.paths("calls", "errors", "yields").values()) == [(3, 1, 5)]


def test_a_returned_generator_that_is_shared_or_started(bm):
    talk = echo([])
    next(talk)
    get = bm.timeit(lambda: talk)
    assert get().send(1) == 1
    gc.collect()
    assert get().throw(KeyError()) == "caught"


def test_recursive_generator(bm):
    @bm.named("flatten")
    def flatten(tree):
        bm.work(1)
        for branch in tree:
            yield from flatten(branch) if isinstance(branch, list) else [branch]

    assert list(flatten([1, [2, [3]]])) == [1, 2, 3]
    assert bm.paths("calls", "total_ms", "yields") == {"flatten": (1, 3, 3)}


def test_stop_warmup_between_items(bm):
    results = bm.named("predict")(lambda: (bm.op("net", ms, stage="inference")() for ms in (90, 2, 4)))()
    next(results)
    bm.stop_warmup()
    list(results)
    assert bm.paths("calls", "total_ms") == {"predict": (1, 6), "predict > net": (2, 6)}
    assert bm.sizes() == (2, 1, 2)


def test_arguments_and_items_are_not_kept_alive(bm):
    class Image:
        pass

    @bm.timeit
    def stream(image):
        del image
        yield Image()

    image = Image()
    argument, results = weakref.ref(image), stream(image)
    del image
    item = weakref.ref(next(results))
    assert (argument(), item()) == (None, None)


def test_watching_a_plain_iterator(bm):
    assert list(bm.watch_generator(map(bm.work, [1, 2]), "mapped")) == [None, None]
    assert bm.paths("calls", "total_ms", "yields") == {"mapped": (1, 3, 2)}
    with pytest.raises(TypeError, match="generator or an iterator"):
        bm.watch_generator(3, "three")


def test_an_abandoned_chain_leaves_no_stray_rows(bm):
    kept = source(bm, "kept")()
    bm.named("main")(lambda: (next(kept), next(mapper(bm, "post", 2)(source(bm)()))))()
    kept.close()
    assert bm.paths("calls") == {"main": 1, "main > kept": 1, "main > read": 1, "main > post": 1}


def test_what_can_be_iterated_again_still_can(bm):
    class Rewinding:
        def __iter__(self):
            self.items = iter([1, 2])
            return self

        def __next__(self):
            return next(self.items)

    for name, loader in (("list", [1, 2]), ("rewinding", Rewinding())):
        watched = bm.watch_generator(loader, name)
        assert list(watched) == list(watched) == [1, 2]
        assert hasattr(watched, "__len__") == hasattr(loader, "__len__")
    assert bm.paths("calls", "yields") == {"list": (2, 4), "rewinding": (2, 4)}


def test_a_generator_that_is_only_handed_on_stays_itself(bm):
    items = source(bm)()
    assert bm.timeit(lambda items: items)(items) is items


def test_work_after_each_yield_is_postprocessing(bm):
    @bm.named("predict")
    def predict():
        for _ in range(3):
            yield bm.op("net", 5, stage="inference")()
            bm.op("save", 2)()

    list(predict())
    assert bm.summary() == summary(0, 5, 2, 0)
