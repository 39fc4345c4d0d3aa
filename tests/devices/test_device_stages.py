"""Where a device's time lands when nothing waits for it."""

import asyncio
import contextvars
import random
import sys
import threading
import types
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import SampledRig, summary

import pipeinstr
from pipeinstr.devices import events
from pipeinstr.instrument.sites import Options, Site
from pipeinstr.instrument.wrappers import timed_function
from pipeinstr.model.roles import Role
from pipeinstr.reporting.own_cost import costs_ns

STAGES = "Preprocessing", "Inference", "Postprocessing"


@pytest.fixture
def gpu(machine):
    """The device is in use before the first timed call that counts."""

    def make(**settings):
        bm, device = machine(**settings)
        device.launch(0)
        bm.op("load")()
        bm.reset()
        return bm, device

    return make


def close_to(figures):
    return pytest.approx(figures, abs=0.01)


def read_result(bm, device):
    bm.wait(max(device.busy_until[0, 0] - bm.clock(), 0) // 1_000_000)


class Truth:
    """Whose each millisecond is: the stage whose work the device runs, or else the one that the host is in."""

    def __init__(self, bm, device):
        self.bm, self.device, self.on_host, self.on_device = bm, device, {}, {}

    def run(self, stage, host_ms, device_ms, reads):
        start = self.bm.clock() // 1_000_000
        if reads:
            read_result(self.bm, self.device)
        self.bm.work(host_ms)
        self.on_host |= dict.fromkeys(range(start, self.bm.clock() // 1_000_000), stage)
        self.device.launch(device_ms)
        end = self.device.busy_until[0, 0] // 1_000_000
        self.on_device |= dict.fromkeys(range(end - device_ms, end), stage)

    def per_pass(self, passes):
        totals = Counter((self.on_host | self.on_device).values())
        return summary(*(totals[stage] / passes for stage in STAGES), 0)


@pytest.mark.parametrize("shape", ["entry point", "loop", "untimed steps"])
@pytest.mark.parametrize("seed", range(12))
def test_stages_match_the_simulation(gpu, shape, seed):
    bm, device = gpu(rig=SampledRig)
    rng, truth, passes = random.Random(seed), Truth(bm, device), 10
    is_timed = shape != "untimed steps"

    def times(stage):
        """Samples do not say in which pass a step was hidden, or whether it launched the work after the model."""
        may_launch = is_timed or stage != "Postprocessing"
        device_ms = rng.choice([0, rng.randint(1, 30)]) if may_launch else 0
        return rng.randint(1, 12), device_ms, rng.random() < 0.4

    usual = {stage: times(stage) for stage in STAGES}

    def step(stage):
        def run():
            host_ms, device_ms, reads = usual[stage]
            more_ms = rng.randint(0, 9) if is_timed else 0
            truth.run(stage, host_ms + more_ms, device_ms and device_ms + rng.randint(0, 9) * is_timed, reads)

        if stage == "Inference":
            return bm.named("net", "inference")(run)
        return bm.named(stage)(run) if is_timed else run

    pre, net, post = map(step, STAGES)
    if shape == "entry point":
        predict = bm.named("predict")(lambda: (pre(), net(), post()))
        for _ in range(passes):
            predict()
    else:
        for _ in range(passes):
            pre()
            net()
            post()
    read_result(bm, device)
    figures, expected = bm.summary(), truth.per_pass(passes)
    assert figures["End-to-End"] == close_to(expected["End-to-End"])
    assert figures["Inference"] == close_to(expected["Inference"])
    assert figures == (close_to(expected) if is_timed else pytest.approx(expected, abs=0.05 * expected["Core"]))
    assert device.waits == 0


def test_a_hidden_loader_is_said_to_be_hidden_and_is_saved(gpu, tmp_path):
    bm, device = gpu(rig=SampledRig)
    net = bm.named("net", "inference")(lambda: device.launch(20))

    def load():
        bm.work(15)

    for _ in range(20):
        load()
        net()
    read_result(bm, device)
    bm.report().save(tmp_path)
    for report in (bm.report(), pipeinstr.load(tmp_path)):
        rows = {row["name"]: (row["ms"], row.get("hidden_ms", 0)) for row in report.breakdown()}
        assert (rows["net"], rows["load"]) == (close_to((20, 0)), close_to((0.75, 14.25)))
        assert report.wall()["work"] == close_to(415)
        assert not report.findings


@pytest.mark.parametrize("shape", ["entry point", "loop", "bare loop"])
@pytest.mark.parametrize("has_spare_streams", [True, False])
def test_untimed_work_is_a_row_before_the_call_that_follows_it(machine, shape, has_spare_streams):
    """No event of the program's ever finds the device idle."""
    bm, device = machine(rig=SampledRig) if shape == "loop" else machine()
    if not has_spare_streams:
        device.Stream = lambda *_, **__: None
    net = bm.named("net", "inference")(lambda: device.launch(5))
    post = bm.named("post")(device.read_result)

    def predict():
        device.launch(30)
        net()
        post()

    if shape == "entry point":
        predict = bm.named("predict")(predict)
    predict()
    bm.reset()
    for _ in range(10):
        predict()
    assert bm.summary() == close_to(summary(30, 5, 0, 0))


def test_work_on_an_entry_points_arguments_is_its_first_row(gpu):
    bm, device = gpu()
    net = bm.named("net", "inference")(lambda: device.launch(5))
    predict = bm.op("predict", 0, net, device.read_result)
    for _ in range(3):
        device.launch(30)
        predict()
    assert bm.summary() == close_to(summary(30, 5, 0, 0))
    assert str(bm.report())


def test_a_streams_steps_keep_their_work(gpu):
    bm, device = gpu()

    @bm.named("tokens", "inference")
    def tokens():
        for _ in range(4):
            device.launch(20)
            yield

    post = bm.named("post")(lambda: (device.read_result(), bm.work(1)))
    bm.named("predict")(lambda: [post() for _ in tokens()])()
    assert bm.summary() == close_to(summary(0, 80, 4, 0))


def test_an_entry_points_wait_is_taken_from_the_line_that_waits(gpu):
    bm, device = gpu(rig=SampledRig)
    net = bm.named("net", "inference")(lambda: device.launch(20))

    @bm.timeit
    def predict():
        bm.work(7)
        net()
        read_result(bm, device)
        bm.work(3)

    for _ in range(5):
        predict()
    assert bm.summary() == close_to(summary(7, 20, 3, 0))


@pytest.mark.parametrize(("load_ms", "is_found"), [(30, True), (5, False)])
def test_an_idle_device_names_the_step_that_it_waits_for(gpu, load_ms, is_found):
    bm, device = gpu(rig=SampledRig)
    net, decode = bm.named("net", "inference")(lambda: device.launch(10)), bm.op("decode", load_ms)
    for _ in range(10):
        decode()
        net()
        read_result(bm, device)
    found = [finding for finding in bm.report().findings if finding["code"] == "gpu-idle"]
    assert [finding["share"] for finding in found] == close_to([0.75] if is_found else [])


def as_request(bm, name, function):
    return timed_function(Site(bm._recorder, "app.py:1", Options(name, role=Role.REQUEST)), function)


def test_other_requests_work_is_queue_time(gpu):
    bm, device = gpu()
    slow = bm.named("slow", "inference")(lambda: device.launch(60))
    net = bm.named("net", "inference")(lambda: device.launch(20))
    steps = bm.op("pre", 10), net, bm.named("post")(lambda: (device.read_result(), bm.work(2)))
    second = as_request(bm, "second", lambda: [step() for step in steps])
    health = as_request(bm, "health", lambda: bm.work(1))

    def handle_first():
        slow()
        recorded = device.events_recorded
        contextvars.Context().run(health)
        assert device.events_recorded == recorded
        contextvars.Context().run(second)

    as_request(bm, "first", handle_first)()
    report = bm.report()
    rows = {row["name"]: row["ms"] for row in report.breakdown("second") if row["ms"]}
    assert rows == close_to({"pre": 10, "net": 20, "net > wait for the device": 49, "post": 2})
    assert bm.paths("total_ms")["health"] == 1
    assert bm.paths("total_ms")["first"] == close_to(82)


def test_a_request_ends_with_its_reply(gpu):
    bm, device = gpu()
    net = bm.named("net", "inference")(lambda: device.launch(50))
    as_request(bm, "submit", lambda: (net(), bm.work(4)))()
    device.read_result()
    assert bm.summary() == close_to(summary(0, 4, 0, 0))


def test_a_moment_on_two_streams_counts_once(gpu):
    bm, device = gpu()
    first, second = (
        bm.named(name, "inference")(lambda ms=ms: device.launch(ms)) for name, ms in [("a", 20), ("b", 30)]
    )

    @bm.timeit
    def predict():
        device.stream = 1
        first()
        device.stream = 2
        second()
        device.read_result()
        device.stream = 0

    for _ in range(3):
        predict()
    assert bm.summary() == close_to(summary(0, 30, 0, 0))


@pytest.mark.parametrize("rate", [0.9999, 1.0001])
def test_clocks_that_drift_apart_stay_tied(gpu, rate):
    bm, device = gpu()
    device.rate = rate
    net = bm.named("net", "inference")(lambda: device.launch(20))
    predict = bm.op("predict", 0, bm.op("pre", 5), net, bm.named("post")(lambda: (device.read_result(), bm.work(3))))
    for _ in range(60):
        predict()
        bm.work(60_000)
    assert bm.summary() == pytest.approx(summary(5, 20, 3, 0), abs=0.05)


def test_a_step_that_the_device_keeps_pace_with_gets_few_events(gpu):
    bm, device = gpu()
    net = bm.named("net", "inference")(lambda: (bm.work(0.2), device.launch(0.01)))
    for _ in range(2000):
        net()
    device.read_result()
    assert device.events_recorded < 100
    assert bm.paths("total_ms", "device_ms")["net"] == pytest.approx((400, 400), rel=0.01)


def test_a_thread_that_only_reports_leaves_the_device_alone(gpu):
    bm, device = gpu()
    bm.named("net", "inference")(lambda: device.launch(20))()
    touched = []
    device.touch = touched.append
    scraper = threading.Thread(target=bm.report)
    scraper.start()
    scraper.join()
    assert not touched


@pytest.mark.parametrize("mode", ["auto", "sync", "off"])
def test_measuring_our_own_cost_leaves_the_device_alone(gpu, mode):
    bm, device = gpu(device_timing=mode)
    before = device.waits, device.events_recorded
    costs_ns(type("InMode", (pipeinstr.Benchmark,), {"_config": bm._config}))
    assert (device.waits, device.events_recorded) == before


def test_a_new_thread_does_not_take_over_from_one_that_had_its_id(gpu, monkeypatch):
    bm, device = gpu(rig=SampledRig)
    same_id = types.SimpleNamespace(**vars(events.thread) | {"get_ident": lambda: 1})
    monkeypatch.setattr(events, "thread", same_id)
    net = bm.named("net", "inference")(lambda: device.launch(20))

    def handle():
        bm.work(5)
        net()
        read_result(bm, device)
        bm.work(3)

    for _ in range(10):
        handler = threading.Thread(target=handle)
        handler.start()
        handler.join()
    assert bm.summary() == close_to(summary(5, 20, 3, 0))


def test_a_new_task_does_not_take_over_from_one_that_had_its_id(gpu, monkeypatch):
    bm, device = gpu(rig=SampledRig)
    monkeypatch.setattr(events, "id", lambda _: 1, raising=False)
    net = bm.named("net", "inference")(lambda: device.launch(20))

    async def handle():
        bm.work(5)
        net()
        read_result(bm, device)
        bm.work(3)

    async def serve():
        for _ in range(10):
            await asyncio.create_task(handle())

    asyncio.run(serve())
    assert bm.summary() == close_to(summary(5, 20, 3, 0))


def codes_of(report):
    return [finding["code"] for finding in report.findings]


def test_a_device_that_has_not_finished_is_not_called_idle(gpu):
    bm, device = gpu(rig=SampledRig)
    net = bm.named("net", "inference")(lambda: device.launch(200))
    for _ in range(30):
        bm.work(15)
        net()
    report = bm.report()
    assert "gpu-idle" not in codes_of(report)
    assert "was busy" not in str(report)


def test_a_device_that_another_thread_keeps_busy_is_not_called_idle(gpu):
    bm, device = gpu(rig=SampledRig)
    net = bm.named("net", "inference")(lambda: device.launch(5))
    other = bm.named("other", "inference")(lambda: device.launch(60))
    predict = bm.op("predict", 0, bm.op("decode", 45), net, device.read_result)
    for _ in range(10):
        beside = threading.Thread(target=other)
        beside.start()
        beside.join()
        predict()
    report = bm.report()
    assert "gpu-idle" not in codes_of(report)
    assert "Work on the device and waiting for it took 31% of End-to-End" in str(report)


def test_jobs_that_overlap_outside_their_models_calls_do_not_call_the_device_idle(gpu):
    bm, device = gpu(rig=SampledRig)
    bm.sees_all_threads = True
    net = bm.named("net", "inference")(lambda: device.launch(10))
    turns = [threading.Event() for _ in range(7)]

    def job(number):
        turns[number].wait()
        bm.work(10)
        net()
        turns[number + 1].set()
        turns[-1].wait()

    jobs = [threading.Thread(target=job, args=(number,)) for number in range(6)]
    for thread in jobs:
        thread.start()
    turns[0].set()
    for thread in jobs:
        thread.join()
    device.read_result()
    report = bm.report()
    assert "gpu-idle" not in codes_of(report)
    assert "was busy" not in str(report)


def test_work_that_outlasts_its_job_is_not_counted_again_where_the_loop_reads_the_result(gpu):
    bm, device = gpu(rig=SampledRig)
    net = bm.named("net", "inference")(lambda: device.launch(20))
    with ThreadPoolExecutor(1) as pool:
        for _ in range(10):
            pool.submit(bm.locator.hand_over(net)).result()
            read_result(bm, device)
            bm.work(3)
    assert bm.summary() == close_to(summary(0, 20, 3, 0))
    assert "gpu-idle" not in codes_of(bm.report())


def test_work_that_a_step_launches_and_waits_for_is_named_as_a_guess(gpu):
    bm, device = gpu(rig=SampledRig)
    net = bm.named("net", "inference")(lambda: device.launch(10))
    nms = bm.named("nms")(lambda: (device.launch(30), device.read_result()))
    for _ in range(10):
        net()
        nms()
    report = bm.report()
    assert "The device was busy for at least 25% of the loop." in str(report)
    assert "If that step waits for work of its own on the device" in " ".join(str(report).split())


def test_device_work_before_a_model_is_placed_at_the_line_that_calls_it(gpu):
    bm, device = gpu(rig=SampledRig)
    net = bm.named("net", "inference")(lambda: device.launch(5))
    for _ in range(10):
        device.launch(30)
        line = (net(), sys._getframe().f_lineno)[1]
        read_result(bm, device)
    assert f"device work before net (test_device_stages.py:{line})" in " ".join(str(bm.report()).split())
