"""The account of programs with unknown models, waits, callbacks and a costly first pass, on the fake clock."""

import asyncio
import contextlib
import queue
import re
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support import Rig, SampledRig, summary

import pipeinstr
from pipeinstr.model.run import Run
from pipeinstr.render.brief import brief_blocks
from pipeinstr.render.console import to_text

PRE, INFERENCE, POST = "preprocessing", "inference", "postprocessing"


@pytest.fixture
def bm():
    return SampledRig(auto=True)


def installed(bm, source, file="/env/site-packages/speech/engine.py"):
    names = {"bm": bm, "asyncio": asyncio}
    exec(compile(textwrap.dedent(source), file, "exec"), names)
    return SimpleNamespace(**names)


def brief(bm):
    return to_text(brief_blocks(bm.report()._overview, is_collected=False, with_call_tree=False))


ENGINE = """
    class Engine:
        def transcribe(self, ms=8):
            bm.work(ms)
        def align(self):
            bm.work(3)
        def run_all(self, model):
            for _ in range(5):
                bm.work(2)
                model()
"""


def test_an_unknown_model_in_a_loop_with_no_timed_call(bm):
    engine = installed(bm, ENGINE).Engine()

    def read():
        bm.work(2)

    for _ in range(5):
        read()
        engine.transcribe()
        engine.align()
    report = bm.report()
    assert bm.rows() == {"engine.transcribe": (INFERENCE, 40), "engine.align": (POST, 15), "read": (PRE, 10)}
    assert re.match(r"Loop at \S+: 65 ms in all \(preprocessing 15%, inference 62%", report.verdict)
    assert "totals, since its passes could not be counted" in " ".join(brief(bm).split())
    assert re.search(r"--target speech\.engine:(Engine\.)?transcribe=inference", bm.notes())


def test_timed_steps_count_the_passes_of_an_unknown_model_and_are_placed_beside_it(bm):
    engine, scale, decode = installed(bm, ENGINE).Engine(), bm.op("scale", 1), bm.op("decode", 2)
    for _ in range(5):
        scale()
        engine.transcribe()
        decode()
    assert (bm.summary(), bm.sizes()[0]) == (summary(1, 8, 2, 0), 5)


def test_an_unknown_model_in_a_timed_function(bm):
    engine = installed(bm, ENGINE).Engine()

    @bm.named("handle")
    def handle():
        engine.transcribe(20)
        engine.align()

    handle()
    assert bm.summary() == summary(0, 20, 3, 0)


def test_a_function_of_yours_that_holds_an_unknown_model_is_not_taken_for_it(bm):
    engine = installed(bm, ENGINE).Engine()

    def predict():
        engine.align()
        engine.transcribe()

    for _ in range(3):
        predict()
    assert bm.summary() == summary(9, 24, 0, 0)


@pytest.mark.parametrize(("method", "stage"), [("recommend", INFERENCE), ("fit", None), ("save_weights", None)])
def test_a_method_of_something_called_model(bm, method, stage):
    model = installed(bm, f"class Model:\n def {method}(self): bm.work(20)").Model()
    if method == "recommend":
        model.recommend()
    elif method == "fit":
        model.fit()
    else:
        model.save_weights()
    assert list(bm.rows().values()) == [(stage, 20)]


def test_where_no_model_is_found_no_stage_is_claimed(bm):
    engine, tokenize = installed(bm, ENGINE).Engine(), bm.op("tokenize", 1)
    for _ in range(5):
        tokenize()
        engine.align()
    assert (bm.rows(), bm.summary()) == ({"engine.align": (None, 3), "tokenize": (None, 1)}, summary(0, 0, 0, 4))
    assert "(no model was seen in it). engine.align" in bm.report().verdict
    assert "untimed" not in [finding["code"] for finding in bm.report().findings]


def test_a_program_with_no_model_and_no_timed_call_gets_its_rows(bm):
    engine = installed(bm, ENGINE).Engine()
    for _ in range(5):
        engine.align()
    assert "nothing was recorded" not in brief(bm)
    assert bm.report().verdict.startswith("No model call was seen.")
    assert sum(row["ms"] for row in bm.report().breakdown()) == 15


def test_a_librarys_own_loop_makes_no_passes(bm):
    engine, model = installed(bm, ENGINE).Engine(), bm.op("model", 3, stage=INFERENCE)
    for _ in range(2):
        engine.run_all(model)
    assert (bm.sizes()[0], bm.summary()["End-to-End"]) == (2, 25)
    bm.reset()
    engine.run_all(model)
    assert bm.report().verdict.startswith("engine.run_all: 1 call, 25 ms")


def test_many_timed_calls_that_make_one_item_are_one_pass(bm):
    loader = installed(bm, "def batches(load):\n for _ in range(3):\n  yield [load() for _ in range(4)]")
    resize, model = bm.op("resize", 1), bm.op("model", 3, stage=INFERENCE)
    for _ in loader.batches(resize):
        model()
    assert (bm.summary(), bm.sizes()[0]) == (summary(4, 3, 0, 0), 3)


def test_a_model_that_is_replaced_is_no_list_of_steps(bm):
    for model in (bm.op("first", 2, stage=INFERENCE), bm.op("second", 2, stage=INFERENCE)):
        for _ in range(5):
            model()
    assert bm.sizes() == (10, 1, 10)


def test_a_function_that_calls_itself_keeps_the_order_of_its_steps(bm):
    model = bm.op("model", 3, stage=INFERENCE)

    def encode():
        bm.work(2)

    def search(depth):
        if not depth:
            encode()
            return model()
        return search(depth - 1)

    for depth in (0, 1, 2, 3, 1, 2):
        search(depth)
    assert (bm.rows(), bm.sizes()[0]) == ({"model": (INFERENCE, 3), "encode": (PRE, 2)}, 6)


def test_a_list_of_steps_in_a_timed_function_goes_by_its_first_pass(bm):
    class Step:
        def __call__(self):
            self.run()

    class Spell(Step):
        def run(self):
            bm.work(9)

    class Format(Step):
        def run(self):
            bm.work(5)

    steps = Spell(), bm.op("model", 6, stage=INFERENCE), Format()

    @bm.named("handle")
    def handle():
        for step in steps:
            step()

    handle()
    assert bm.rows() == {"Spell.run": (PRE, 9), "model": (INFERENCE, 6), "Format.run": (POST, 5)}


def test_a_librarys_tasks_are_the_steps_of_the_loop_that_waits(bm):
    graph = installed(
        bm,
        """
        async def ainvoke(*nodes):
            for node in nodes:
                task = asyncio.create_task(node())
                bm.locator.follow_task(task)
                await task
        """,
    )
    model = bm.op("model", 5, stage=INFERENCE)

    async def think():
        bm.look_at_tasks()
        model()

    async def query_db():
        bm.work(20)

    async def main():
        bm.locator.follow_task(asyncio.current_task())
        for _ in range(4):
            await graph.ainvoke(think, query_db, think)

    asyncio.run(main())
    assert (bm.rows(), bm.sizes()[0]) == ({"query_db": (POST, 20), "model": (INFERENCE, 10)}, 4)


def test_calls_that_overlap_in_a_librarys_tasks_make_no_further_passes(bm):
    agents = installed(
        bm,
        """
        async def run(model):
            await model()
        async def run_all(model):
            tasks = [asyncio.create_task(run(model)) for _ in range(3)]
            for task in tasks:
                bm.locator.follow_task(task)
            await asyncio.gather(*tasks)
        async def model():
            await asyncio.sleep(0)
            bm.look_at_tasks()
            bm.work(5)
        """,
    )
    model = bm.named("model", INFERENCE)(agents.model)

    async def main():
        bm.locator.follow_task(asyncio.current_task())
        for _ in range(4):
            await agents.run_all(model)

    asyncio.run(main())
    assert (bm.sizes()[0], bm.summary()["End-to-End"]) == (4, 15)


def test_what_is_left_of_the_wait_for_a_job_is_queue_time(bm):
    model, bm.sees_all_threads = bm.op("model", 5, stage=INFERENCE), True
    with ThreadPoolExecutor(1) as pool:
        for _ in range(4):
            gate = threading.Event()
            pool.submit(lambda gate=gate: gate.wait() and bm.work(15))
            job = pool.submit(bm.locator.hand_over(model))
            gate.set()
            job.result()
    assert bm.summary() == summary(0, 5, 0, 15, Queue=15)
    assert "Waiting for a thread takes 75% of it" in bm.report().verdict


def test_a_loop_that_is_slower_than_its_jobs_is_their_entry_point(bm):
    model = bm.op("model", 5, stage=INFERENCE)

    def load():
        bm.work(20)

    with ThreadPoolExecutor(1) as pool:
        for _ in range(4):
            load()
            pool.submit(bm.locator.hand_over(model)).result()  # which has no samples, as if the loop went on
    assert (bm.sizes()[0], bm.report().breakdown()[0]["name"]) == (4, "load")


def test_a_loop_over_the_results_of_a_pool_has_its_job_as_a_step(bm):
    model, turn = bm.op("model", 5, stage=INFERENCE), threading.Semaphore(1)

    def load(_):
        turn.acquire()
        bm.sees_all_threads = True
        bm.work(20)
        bm.sees_all_threads = False

    with ThreadPoolExecutor(1) as pool:
        for _ in pool.map(load, range(4)):
            model()
            turn.release()
    assert bm.rows() == {"load": (PRE, 20), "model": (INFERENCE, 5)}


class Socket:
    def __init__(self, bm):
        self.send, self.recv = len, bm.wait


def test_the_wait_for_the_next_message_is_idle(bm):
    inbox, model = Socket(bm), bm.op("model", 5, stage=INFERENCE)
    for _ in range(4):
        inbox.recv(50)
        model()
        inbox.recv(10)  # a reply, which is part of the pass
    report = bm.report()
    assert (bm.summary(), report.wall()["idle"], report.wall()["total"]) == (summary(0, 5, 10, 0), 200, 260)
    assert "idle 200 ms" in brief(bm)
    assert report._overview.pipelines[0].latencies.high == 5_000_000


def test_the_wait_for_the_reply_to_a_question_is_not_idle(bm):
    store, model = Socket(bm), bm.op("model", 5, stage=INFERENCE)
    for _ in range(4):
        store.send("key")
        store.recv(50)
        model()
    assert bm.summary() == summary(50, 5, 0, 0)


def test_sleeping_while_there_is_no_job_is_idle_and_sleeping_in_every_pass_is_not(bm):
    clock, model = SimpleNamespace(sleep=bm.wait), bm.op("model", 5, stage=INFERENCE)
    for number in range(8):
        if number % 2 == 0:
            clock.sleep(30)
            continue
        model()
        clock.sleep(4)
    assert (bm.summary(), bm.report().wall()["idle"]) == (summary(0, 5, 4, 0), 120)


@pytest.mark.parametrize(("step", "is_idle"), [("sleep", True), ("decode", False), ("download", False)])
def test_a_queue_is_idle_only_if_its_producer_is_at_rest(bm, step, is_idle):
    model, bm.sees_all_threads = bm.op("model", 5, stage=INFERENCE), True
    jobs, done = queue.Queue(), queue.Queue()
    clock, codec, store = (
        SimpleNamespace(sleep=bm.wait),
        SimpleNamespace(decode=bm.work),
        SimpleNamespace(download=bm.wait),
    )

    def produce():
        for _ in range(4):
            done.get()
            if step == "sleep":
                clock.sleep(20)
            elif step == "decode":
                codec.decode(20)
            else:
                store.download(20)
            jobs.put(1)

    thread = threading.Thread(target=produce)
    thread.start()
    for _ in range(4):
        done.put(1)
        jobs.get()
        bm.sees_all_threads = False
        model()
        bm.sees_all_threads = True
    thread.join()
    assert bm.summary() == summary(0 if is_idle else 20, 5, 0, 0)
    assert ("starved" in [finding["code"] for finding in bm.report().findings]) != is_idle


def test_the_wait_for_a_lock_is_queue_time(bm):
    model = bm.op("model", 5, stage=INFERENCE)
    model_lock = installed(bm, "class Lock:\n def __enter__(self): bm.wait(15)\n def __exit__(*_): pass").Lock()
    for _ in range(4):
        with model_lock:
            model()
    assert bm.summary() == summary(0, 5, 0, 15, Queue=15)
    assert re.search(r"Waiting for model_lock \S+ takes 75% of it", bm.report().verdict)


@pytest.mark.parametrize("where", ["before the model", "after the model", "in a timed call"])
def test_the_verdict_is_about_the_passes_after_the_first(bm, where):
    model, set_up = bm.op("model", 8, stage=INFERENCE), bm.named("set_up")(lambda ms: bm.work(ms))

    def warm_up(ms):
        bm.work(ms)

    for number in range(10):
        extra = 300 * (number == 0)
        warm_up(extra * (where == "before the model"))
        set_up(2 + extra * (where == "in a timed call"))
        model()
        warm_up(extra * (where == "after the model"))
    verdict = bm.report().verdict
    assert (
        "10 passes, 10 ms each after the first (preprocessing 20%, inference 80%, postprocessing 0%). model" in verdict
    )
    assert re.search(r"The first pass took 300 ms more, most of it in (warm|set)_up\.$", verdict)
    assert bm.summary()["End-to-End"] == 40


@pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 knows only the line")
def test_a_script_with_no_loop_ranks_all_its_steps(bm):
    cluster = installed(bm, "class TSNE:\n def fit(self): bm.work(80)")
    bm.op("model", 20, stage=INFERENCE)()
    cluster.TSNE().fit()
    assert re.fullmatch(
        r"The program took 100 ms after start-up\. "
        r"TSNE\.fit \S+ takes 80% of it\. A faster model would save at most 20%\.",
        bm.report().verdict,
    )
    assert "Outside the Entry Points" in brief(bm)
    assert len(brief(bm).splitlines()) < 40


def test_a_layer_of_yours_is_named_inside_the_model(bm, tmp_path):
    layers = installed(bm, "class Linear:\n def forward(self): bm.work(2)")

    class Pool:
        def forward(self):
            for _ in range(18):
                work(1)

    class Net:
        def forward(self):
            layers.Linear().forward()
            Pool().forward()

    work, model = bm.work, bm.named("Net", INFERENCE)(Net().forward)
    for _ in range(3):
        model()
    bm.report().save(tmp_path)
    report, line = pipeinstr.load(tmp_path), Pool.forward.__code__.co_firstlineno + 2
    pool, linear = report.breakdown()[0]["inside"]
    assert pool == {"name": "Pool", "location": f"{__file__}:{line}", "share": pytest.approx(0.9), "kind": "yours"}
    assert (linear["share"], linear["kind"]) == (pytest.approx(0.1), "native")
    assert report.verdict.endswith(
        f"nearly all in Pool. That is your own code, so start at test_program_shapes.py:{line}."
    )


def test_a_timed_call_in_a_library_is_located_at_your_line(bm):
    library = installed(bm, "def forward(): bm.work(5)\ndef run(model): model()")
    model, run = bm.named("forward", INFERENCE)(library.forward), bm.named("run")(library.run)
    with contextlib.nullcontext():
        run(model)
    assert bm.report().breakdown()[0]["location"].startswith(__file__)


@pytest.mark.parametrize(("ms", "is_saved"), [(5, False), (20, True)])
def test_a_run_with_no_timed_call_is_saved_if_it_has_rows(bm, ms, is_saved):
    bm.work(ms)
    report = bm.report()
    assert bool(report._overview.run.fingerprint()) == bool(report.breakdown()) == is_saved


@pytest.mark.parametrize(
    "check",
    [
        "all(overlap(box) < 2 for box in boxes)",
        "sorted(boxes, key=overlap)",
        "max(boxes, key=lambda box: overlap(box))",
        "set(map(overlap, boxes))",
        "deque(overlap(box) for box in boxes)",
    ],
)
def test_a_step_whose_loop_calls_a_helper_through_a_builtin_keeps_its_name(tmp_path, check):
    source = f"""
        from collections import deque
        def overlap(box):
            bm.work(2)
            return 1
        def suppress(boxes):
            for _ in range(2):
                {check}
        def run(net):
            for _ in range(5):
                net()
                suppress([1, 2])
        """
    (file := tmp_path / "detect.py").write_text(textwrap.dedent(source))
    bm = SampledRig(auto=True)  # only now, or the file would count as edited during the run
    installed(bm, source, file=str(file)).run(bm.op("net", 1, stage=INFERENCE))
    assert bm.rows() == {"net": (INFERENCE, 1), "suppress": (POST, 8)}
    assert re.search(r"suppress \(\S+\) takes 89% of it, nearly all in overlap\.", bm.report().verdict)


def test_a_list_of_steps_is_no_part_of_a_step_that_it_runs(bm):
    def spell():
        bm.work(8)

    def strip():
        bm.work(1)

    def run_all(steps):
        for step in steps:
            step()

    net = bm.op("net", 1, stage=INFERENCE)
    for _ in range(5):
        run_all([strip, spell])
        net()
    assert re.search(r"spell \(\S+\) takes 80% of it, nearly all in bm\.work\.", bm.report().verdict)


def test_the_first_calls_of_several_processes_are_not_said_to_be_one():
    def worker():
        bm = Rig()
        net = bm.named("net", INFERENCE)(lambda ms: bm.work(ms))
        predict = bm.named("predict")(lambda ms: net(ms))
        for ms in [310] + [10] * 9:
            predict(ms)
        return bm.report()._run.shards[0]

    verdict = pipeinstr.Report(Run(shards=[worker(), worker()])).verdict
    assert "The first iteration of each process took 600 ms more in all, most of it in net." in verdict
