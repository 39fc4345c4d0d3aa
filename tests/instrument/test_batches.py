"""enqueue and batch: each request gets its wait and all of its batch, and the batch is recorded once."""

import asyncio
import contextvars
import copy
import gc
import pickle
import queue
import random
import threading
import weakref
from concurrent.futures import Future

import pytest
from support import SampledRig, summary, table_rows

import pipeinstr
from pipeinstr import Benchmark
from pipeinstr.analysis.batches import size_counts
from pipeinstr.model.histogram import Histogram


class Request:
    """A timed block in a context of its own, which a test opens and closes when it likes."""

    def __init__(self, bm, name="handle", enqueues=True):
        self.run, self.block = contextvars.Context().run, bm.span(name)
        self.run(self.block.__enter__)
        self.ticket = self.run(bm.enqueue) if enqueues else None

    def end(self, error=None):
        self.run(self.block.__exit__, error, None, None)


def run_batch(bm, requests, *steps):
    with bm.batch([request.ticket for request in requests]):
        for step in steps:
            step()


def serve(bm, size, wait, *steps):
    requests = [Request(bm) for _ in range(size)]
    bm.work(wait)
    run_batch(bm, requests, *steps)
    for request in requests:
        request.end()


def text(report):
    return " ".join(str(report).split())


@pytest.fixture
def model(bm):
    return bm.op("model", 10, stage="inference")


def test_each_request_gets_its_own_wait_and_the_whole_batch(bm, model):
    tokenize, decode, collate = bm.op("tokenize", 1), bm.op("decode", 3), bm.op("collate", 2)

    async def main():
        jobs = asyncio.Queue()

        @bm.named("handle")
        async def handle():
            tokenize()
            jobs.put_nowait((bm.enqueue(), answer := asyncio.Future()))
            await answer

        async def batcher():
            tickets, answers = zip(await jobs.get(), await jobs.get(), strict=True)
            bm.work(4)
            async with bm.batch(tickets):
                collate(), model(), decode()
                for answer in answers:
                    answer.set_result(None)

        await asyncio.gather(handle(), handle(), batcher())

    asyncio.run(main())
    assert bm.summary() == summary(3, 10, 3, 4.5, Queue=4.5)
    assert list(bm.summary())[-1] == "Queue"
    assert bm.detail() == [("tokenize", 1), ("batch > collate", 2), ("batch > model", 10), ("batch > decode", 3)]
    paths = bm.paths("calls", "total_ms", "items", "stage")
    assert paths["handle > queue"] == (2, 9, 0, None)
    assert paths["handle > batch > model"] == (2, 20, 0, "inference")
    assert (paths["batch"], paths["batch > model"]) == ((1, 15, 2, None), (1, 10, 0, "inference"))
    assert bm.paths("min_ms", "max_ms")["handle > queue"] == (4, 5)
    assert bm.report().wall()["work"] == 21


def test_the_batch_is_not_counted_twice_in_the_whole_run(bm, model):
    for _ in range(4):
        serve(bm, 1, 2, model)
        bm.work(88)
    report = bm.report()
    assert (report.wall()["work"], report.wall()["other"]) == (48, 352)
    assert [finding["text"][:24] for finding in report.findings] == ["No timed call covers 85%"]


def test_sizes_percentiles_and_the_slow_request(bm, model, tmp_path):
    for size, wait in [(1, 1), *[(4, 2)] * 3, (1, 50)]:
        serve(bm, size, wait, model)
    bm.report().save(tmp_path)
    printed = str(pipeinstr.load(tmp_path))
    assert table_rows(printed, "Batch Sizes") == [[1, 2, "40.0%"], [4, 3, "60.0%"]]
    slowest = {row[0]: row[1:3] for row in table_rows(printed, "Slowest Iteration")}
    assert slowest == {"queue": [2, 50], "batch > model": [10, 10], "Other": [0, 0], "End-to-End": [12, 60]}
    assert all(part in (tmp_path / "report.html").read_text("utf-8") for part in ("Batch Sizes", "of which Queue"))
    assert table_rows(printed, "Stage Latency")[-1][0] == "Queue"
    assert bm.paths("p50_ms", "max_ms")["handle > queue"] == (pytest.approx(2, rel=0.01), 50)


def test_many_sizes_are_grouped():
    assert size_counts(Histogram.of([*range(7), 300, 310]), 4) == [
        *(("0", 1), ("1", 1), ("2-3", 2), ("4-7", 3), ("256-310", 2))
    ]


def test_the_verdict_on_a_batcher_that_waits_to_fill(bm, model, capsys):
    for _ in range(10):
        serve(bm, 2, 40, model)
    verdict = bm.report().verdict
    assert "inference 20%, postprocessing 0%, queue 80%)" in verdict
    assert "Waiting in queue" in verdict
    assert "shorten the batcher's wait" in verdict
    assert not bm.report().findings
    bm.collect()
    printed = capsys.readouterr().err
    assert "Queue wait: p50 40 ms, p90 40 ms, max 40 ms." in printed
    assert "Batch sizes: 2 (100%); mean 2.0." in printed


def test_the_verdict_on_a_full_batcher(bm, model):
    requests = [Request(bm) for _ in range(20)]
    for pair in zip(requests[::2], requests[1::2], strict=True):
        bm.work(6)  # between batches, and no reason for so long a queue
        run_batch(bm, pair, model)
        for request in pair:
            request.end()
    assert "requests wait for earlier ones: allow larger batches, add workers, or make" in bm.report().verdict


def test_a_batch_with_nothing_timed_in_it_is_taken_for_the_model(bm):
    serve(bm, 2, 1, lambda: bm.work(9))
    assert bm.summary() == summary(0, 9, 0, 1, Queue=1)
    assert "taken for it: batch" in bm.notes()


def test_a_request_on_another_thread_ends_while_its_batch_runs(bm, model):
    jobs, cleanup = queue.Queue(), bm.op("cleanup", 7)

    @bm.named("handle")
    def handle():
        jobs.put((bm.enqueue(), answer := Future()))
        answer.result()

    (thread := threading.Thread(target=handle)).start()
    ticket, answer = jobs.get()
    bm.work(2)
    with bm.batch([ticket]):
        model()
        with bm.span("reply"):
            bm.work(1)
            answer.set_result(None)
            thread.join()
            bm.work(5)
        cleanup()
    assert bm.summary() == summary(0, 10, 1, 2, Queue=2)
    assert bm.paths("total_ms")["batch"] == 23
    assert not bm.notes()


def test_cancelled_requests(bm, model):
    early, late = Request(bm), Request(bm)
    bm.work(3)
    early.end(asyncio.CancelledError)
    bm.work(1)
    run_batch(bm, [early, late], lambda: bm.work(2), lambda: late.end(asyncio.CancelledError), model)
    paths = bm.paths("calls", "errors", "total_ms")
    assert paths == {
        "handle": (2, 2, 9),
        "handle > queue": (2, 0, 7),
        "handle > batch": (1, 0, 2),
        "batch": (1, 0, 12),
        "batch > model": (1, 0, 10),
    }


def test_an_unused_ticket_does_not_turn_other_work_into_queue_time(bm, model):
    with bm.span("handle"):
        bm.enqueue()
        bm.work(1)
        model()
    assert bm.summary() == summary(0, 10, 0, 1, Queue=1)
    assert "returned before their ticket came to a batch" in bm.notes()


def test_a_ticket_used_twice_waits_once_and_gets_both_batches(bm, model):
    request = Request(bm)
    for _ in range(2):
        bm.work(2)
        run_batch(bm, [request, request], model)
    request.end()
    assert bm.summary() == summary(0, 20, 0, 4, Queue=2)


def test_a_request_with_several_tickets_waits_for_one_thing_at_a_time(bm, model):
    request = Request(bm, enqueues=False)
    tickets = [request.run(bm.enqueue) for _ in range(3)]
    for part in (tickets[:2], tickets[2:]):
        bm.work(2)
        with bm.batch(part):
            model()
    bm.work(1)
    request.end()
    assert bm.summary() == summary(0, 20, 0, 5, Queue=4)


def test_a_timed_helper_that_enqueues_and_returns_leaves_the_wait_to_its_caller(bm, model):
    request = Request(bm, enqueues=False)
    request.ticket = request.run(bm.named("submit")(lambda: (bm.work(1), bm.enqueue())[1]))
    bm.work(4)
    run_batch(bm, [request], model)
    request.end()
    assert bm.summary() == summary(1, 10, 0, 4, Queue=4)
    assert not bm.notes()


@pytest.mark.parametrize("steps_before", [0, 1])
def test_a_helper_that_returns_during_a_batch_hands_it_on_unless_it_has_its_result(bm, model, steps_before):
    request, helper = Request(bm, enqueues=False), bm.span("helper")
    request.run(helper.__enter__)
    with bm.batch([request.run(bm.enqueue)]):
        for _ in range(steps_before):
            model()
        request.run(helper.__exit__, None, None, None)
        model()
    request.end()
    assert bm.summary()["Inference"] == 10


def test_a_failed_batch_is_one_finding(bm):
    @bm.named("model", "inference")
    def model():
        bm.work(5)
        raise MemoryError

    requests = [Request(bm), Request(bm)]
    with pytest.raises(MemoryError):
        run_batch(bm, requests, model)
    for request in requests:
        request.end(MemoryError)
    errors = {"handle": 2, "handle > queue": 0, "handle > batch": 2, "handle > batch > model": 2}
    assert bm.paths("errors") == errors | {"batch": 1, "batch > model": 1}
    assert [finding["code"] for finding in bm.report().findings] == ["errors"]


def test_a_request_that_runs_the_batch_itself_gets_it_once(bm, model):
    other, decode = Request(bm), bm.op("decode", 1)
    with bm.span("leader"):
        with bm.batch([other.ticket, bm.enqueue()]):
            model()
        decode()
    other.end()
    times = bm.paths("total_ms")
    assert [times[path] for path in ("leader", "leader > batch > model", "leader > decode", "batch")] == [11, 10, 1, 10]


def test_a_batch_that_waits_for_another_batcher(bm, model):
    request, first = Request(bm), contextvars.Context().run
    first((block := bm.batch([request.ticket])).__enter__)
    ticket = first(bm.enqueue)
    bm.work(3)
    with bm.batch([ticket]):
        model()
    first(block.__exit__, None, None, None)
    request.end()
    times = bm.paths("total_ms")
    assert (times["handle > batch > queue"], times["handle > batch > batch > model"]) == (3, 10)
    assert bm.report().wall()["work"] == 13


def test_a_generator_in_a_batch_is_one_call_in_each_request(bm):
    @bm.named("generate", "inference")
    def generate():
        for token in range(3):
            bm.work(2)
            yield token

    serve(bm, 2, 0, lambda: [bm.work(1) for _ in generate()])
    assert bm.paths("calls", "yields", "total_ms", "max_ms")["handle > batch > generate"] == (2, 6, 12, 6)


def test_enqueue_outside_a_request(bm, model):
    with bm.batch([bm.enqueue(), None]):
        model()
    assert bm.sizes() == (1, 2, 2)
    assert bm.report().wall()["work"] == 10
    assert "enqueue() was called outside any timed call" in bm.notes()


def test_what_is_no_ticket_is_refused(bm):
    with pytest.raises(TypeError, match="a list of tickets"):
        bm.batch(Request(bm).ticket)
    with pytest.raises(TypeError, match=r"that enqueue\(\) returned, not a tuple"):
        bm.batch([(bm.enqueue(), "row")])


def test_a_ticket_can_be_copied_and_sent_to_another_process(bm, model):
    request = Request(bm)
    with bm.batch([pickle.loads(pickle.dumps(request.ticket)), copy.deepcopy(request.ticket)]):
        model()
    request.end()
    assert bm.paths("calls", "items")["batch"] == (1, 2)
    assert bm.summary()["Inference"] == 10


def test_off_they_do_nothing():
    off, tickets = Benchmark(False), iter([1])
    with off.batch([off.enqueue()]), off.batch(tickets):
        assert list(tickets) == [1]
    assert off.report().operations() == []


def test_samples_of_the_wait_do_not_hide_the_request_s_own_work():
    bm = SampledRig()
    model = bm.op("model", 0, stage="inference")

    def resize():
        bm.work(20)

    def wait_for_the_batch(ticket):
        bm.wait(80)
        with bm.batch([ticket]):
            model()

    @bm.named("handle")
    def handle():
        resize()
        wait_for_the_batch(bm.enqueue())

    for _ in range(3):
        handle()
    costs = {cost["name"].rpartition(" > ")[2]: round(cost["ms"]) for cost in bm.report().breakdown()}
    assert (costs["queue"], costs["resize"]) == (80, 20)
    assert bm.summary()["Preprocessing"] == 20


@pytest.mark.parametrize("seed", range(30))
def test_any_order_of_events_adds_up_and_leaves_nothing_running(bm, seed):
    choose = random.Random(seed)
    steps = [bm.op("model", 3, bm.op("layer", 1), stage="inference"), bm.op("decode", 2)]
    running, tickets, batches, took, begun = [], [], [], 0, {}

    def end_request():
        nonlocal took
        request = running.pop(choose.randrange(len(running)))
        request.end(choose.choice([None, asyncio.CancelledError]))
        took += bm.clock() - begun.pop(request)

    def end_batch():
        run, block = batches.pop(choose.randrange(len(batches)))
        run(block.__exit__, choose.choice([None, ValueError]), None, None)

    for _ in range(150):
        bm.work(choose.randrange(3))
        event = choose.randrange(8)
        if event == 0:
            running.append(Request(bm, enqueues=False))
            begun[running[-1]] = bm.clock()
        elif event == 1 and running:
            tickets.append(choose.choice(running).run(choose.choice([bm.enqueue, bm.named("submit")(bm.enqueue)])))
        elif event == 2 and tickets:
            batches.append((contextvars.Context().run, bm.batch(choose.choices(tickets[-5:], k=3))))
            batches[-1][0](batches[-1][1].__enter__)
        elif event == 3 and batches:
            choose.choice(batches)[0](choose.choice(steps))
        elif event == 4 and batches:
            end_batch()
        elif event == 5 and running and choose.random() < 0.7:
            end_request()
        elif event == 6 and running:
            choose.choice(running).run(steps[1])
        elif event == 7 and choose.random() < 0.1:
            bm.report()
    while running or batches:
        end_request() if running else end_batch()
    recorder = bm._recorder
    assert bm.paths("total_ms")["handle"] == pytest.approx(took / 1e6)
    assert all(record["self_ms"] >= 0 for record in bm.report().operations())
    assert "after the caller had ended" not in bm.notes()
    assert not recorder.running_outermost()
    assert not [span for span in recorder._cut_spans if span.is_running]


def test_nothing_is_kept_of_ended_requests(bm, model):
    class Mark:
        """Lives as long as the request's span."""

    def mark():
        bm._recorder.current_span().memo = {"mark": (made := Mark())}
        return weakref.ref(made)

    serve(bm, 1, 0, model)  # a path remembers its first call
    requests = [Request(bm) for _ in range(3)]
    marks, kept_ticket = [request.run(mark) for request in requests], requests[0].ticket
    requests[1].end(asyncio.CancelledError)
    run_batch(bm, requests[:2], model)
    requests[0].end(), requests[2].end()
    del requests
    gc.collect()
    assert kept_ticket is not None
    assert [mark() for mark in marks] == [None] * 3


def test_each_entry_point_has_its_own_peak_concurrency(bm):
    busy = [Request(bm, "busy", enqueues=False) for _ in range(16)]
    for _ in range(3):
        serial = Request(bm, "serial", enqueues=False)
        serial.run(bm.op("model", 1, stage="inference"))
        serial.end()
    for request in busy:
        request.run(bm.op("step", 1))
        request.end()
    report = bm.report()
    assert [part[:3] for part in text(report).split("Peak concurrency: ")[1:]] == ["1. ", "16."]
    for root in report._run.shards[0].tree("measured").children:  # as in a run from before there was one for each
        root.peak_concurrency = 0
    assert text(pipeinstr.Report(report._run)).count("Peak concurrency: 17.") == 2


@pytest.mark.parametrize("seed", range(10))
def test_peak_concurrency_is_the_most_calls_that_ran_at_once(bm, seed):
    choose, running, peaks = random.Random(seed), [], {}
    for _ in range(100):
        bm.work(1)
        if running and choose.random() < 0.55:
            running.pop(choose.randrange(len(running)))[1].end()
        else:
            running.append((name := choose.choice("aab"), Request(bm, name, enqueues=False)))
            peaks[name] = max(peaks.get(name, 0), sum(other == name for other, _ in running))
    for _, request in running:
        request.end()
    assert {root.name: root.peak_concurrency for root in bm.report()._run.tree("measured").children} == peaks
