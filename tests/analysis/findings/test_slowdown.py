"""The `slowdown` finding names the step and the time, and is not raised by what only looks like one."""

import asyncio
import calendar
import contextvars
import random
import re
import time

import pytest
from support import Rig

from pipeinstr.analysis.latest import LatestOverview
from pipeinstr.model.labels import WAIT_MS

SEEDS = range(6)
DAY_NS = 86_400 * 10**9


class Service:
    """Requests of three steps, at a speed, a rate and a noise that the seed chooses."""

    def __init__(self, seed, noise=None):
        self.bm = bm = Rig()
        self.chance = chance = random.Random(seed)
        self.noise = chance.choice([0, 0.1, 0.3]) if noise is None else noise
        self.ms, self.pause = (1, 5.69, 40)[seed % 3], (0, 100)[seed // 3 % 2]
        # The date decides which windows are joined, so each run starts at the same point of their cycle.
        bm.clock.now += -bm._recorder.recording.epoch_ns % (64 * DAY_NS) + chance.randrange(10**10)
        decode, net = bm.named("decode")(self._work), bm.named("net", "inference")(self._work)
        prepare = bm.named("prepare")(lambda times: decode(times))

        @bm.named("predict", items=lambda slow, size, model: size)
        def predict(slow, size, model):
            prepare(slow * size), net(model * size)

        self._predict = predict

    def _work(self, times):
        self.bm.work(times * self.ms * self.chance.lognormvariate(0, self.noise))

    def serve(self, requests, slow=1, size=1, model=1):
        for _ in range(requests):
            self._predict(slow, size, model)
            self.bm.work(self.pause * self.chance.expovariate(1))

    def now(self):
        return (self.bm._recorder.recording.epoch_ns + self.bm.clock.now) / 1e9

    def slowdowns(self):
        return [finding for finding in self.bm.report().findings if finding["code"] == "slowdown"]


def period_in(text):
    day, first, last = re.search(r"(?:at|between) (\S+) (\S+)(?: and .*?(\S+))? UTC", text).groups()
    start, end = (calendar.timegm(time.strptime(f"{day} {at}", "%Y-%m-%d %H:%M:%S")) for at in (first, last or first))
    return start, start + ((end - start) % 86_400 or 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_it_names_the_step_and_when_it_began(seed):
    service = Service(seed)
    service.serve(1, slow=1000)
    service.serve(2000)
    began = service.now()
    service.serve(100, slow=5)
    (finding,) = service.slowdowns()
    ratio = re.match(r"predict > prepare > decode became (\S+) times as slow", finding["text"])[1]
    start, end = period_in(finding["text"])
    assert float(ratio) == pytest.approx(5, rel=0.15)
    assert start - 1 <= began <= end <= start + 10
    assert "test_slowdown.py:" in finding["location"]
    assert finding["text"] in service.bm.report().notes


@pytest.mark.parametrize("hour", [0, 1, 2])
def test_its_size_is_its_share_since_it_began_however_long_ago_that_was(hour):
    service = Service(2, noise=0)
    service.bm.work(hour * 3_600_000)
    service.pause = 600_000
    service.serve(500)
    began = service.now()
    service.serve(100, model=3)
    (finding,) = service.slowdowns()
    start, end = period_in(finding["text"])
    # Long windows round their buckets, and the time of day decides which windows are long.
    assert re.match(r"predict > net became (2\.9|3\.0|3\.1) times as slow between", finding["text"])
    # The window before the one that is named may hold a few slow calls, too few to stand out.
    assert start <= began + 8 * service.pause / 1000 and began <= end
    assert finding["share"] == pytest.approx(0.5, abs=0.05)
    latest = LatestOverview(service.bm.report()._run, 10**9)
    assert [found.text for found in latest.findings] == [finding["text"]]


def test_one_earlier_incident_does_not_hide_the_next():
    service = Service(1)
    for requests in (500, 100):
        service.serve(5000)
        service.serve(requests, slow=5)
    assert "decode became" in service.slowdowns()[0]["text"]


def steady(service):
    service.noise = service.chance.uniform(0.3, 1.5)
    service.serve(1200)


def two_speeds(service):
    often = service.chance.uniform(0.05, 0.6)
    for _ in range(1200):
        service.serve(1, slow=10 if service.chance.random() < often else 1)


def cold_start(service):
    service.serve(1, slow=500, model=500)
    service.serve(50, slow=5)
    service.serve(600)


def outlier(service):
    service.serve(600)
    service.serve(1, slow=5000)
    service.serve(service.chance.randrange(3))


def larger_batches(service):
    service.serve(1000)
    service.serve(service.chance.choice([40, 100]), size=8)


def recovered(service):
    service.serve(600)
    service.serve(100, slow=5)
    service.serve(1200)


def spells(service):
    service.pause = 0
    for _ in range(4):
        service.serve(400)
        service.bm.work(60_000)
        service.serve(200)
        service.bm.work(60_000)
        service.serve(50, slow=4)


def a_little_slower(service):
    service.serve(600)
    service.serve(300, slow=1.5)


@pytest.mark.parametrize(
    "traffic", [steady, two_speeds, cold_start, outlier, larger_batches, recovered, spells, a_little_slower]
)
def test_no_false_alarm(traffic):
    for seed in SEEDS:
        service = Service(seed)
        traffic(service)
        assert service.slowdowns() == [], seed


def test_the_waits_that_a_slow_step_causes_do_not_pass_for_more_work(bm):
    @bm.timeit
    def handle(ms, waited):
        bm.count(WAIT_MS, waited), bm.work(ms)

    for ms, waited in [(20, 1)] * 300 + [(100, 400)] * 100:
        handle(ms, waited)
    assert ["handle became 5.0 times" in f["text"] for f in bm.report().findings if f["code"] == "slowdown"] == [True]


@pytest.mark.parametrize(
    ("size", "queue_ms", "model_ms", "begins", "ends"),
    [
        (1, 100, 100, "request > batch > model became 5.0", "or the load on the machine."),
        (4, 100, 100, "request > batch > model became 5.0", "so check first whether the load rose."),
        (1, 100, 20, "request > queue became 5.0", "check whether the load rose at that time, and add workers."),
    ],
)
def test_a_batcher_that_slows_down_gets_one_finding(bm, size, queue_ms, model_ms, begins, ends):
    model, tickets = bm.named("model", "inference")(bm.work), []

    @bm.named("request")
    async def request():
        tickets.append(bm.enqueue())
        await asyncio.sleep(0)

    for requests, waited, took in [(1, 20, 20)] * 300 + [(size, queue_ms, model_ms)] * 60:
        waiting = [(contextvars.copy_context(), request()) for _ in range(requests)]
        for context, steps in waiting:
            context.run(steps.send, None)
        bm.work(waited)
        with bm.batch(tickets):
            model(took)
        tickets.clear()
        for context, steps in waiting:
            with pytest.raises(StopIteration):
                context.run(steps.send, None)
    [text] = [finding["text"] for finding in bm.report().findings if finding["code"] == "slowdown"]
    assert text.startswith(begins) and text.endswith(ends)
