"""Loops, sampled rows and the verdict, with a fake clock and a fake sampler."""

import asyncio
import contextlib
import linecache
import queue
import re
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
from support import Rig, SampledRig, summary, table_rows

import pipeinstr
from pipeinstr.analysis.compare.gate import Gate, Rules
from pipeinstr.analysis.compare.matching import Launch
from pipeinstr.analysis.processes import throughput
from pipeinstr.instrument.decorators import time_target
from pipeinstr.instrument.sites import Options
from pipeinstr.instrument.web.requests import Request, service_of
from pipeinstr.model.roles import Role
from pipeinstr.render.brief import brief_blocks
from pipeinstr.render.console import to_text

PRE, INFERENCE, POST = "preprocessing", "inference", "postprocessing"
needs_columns = pytest.mark.skipif(sys.version_info < (3, 11), reason="Python 3.10 knows only the line")


@pytest.fixture
def bm():
    return SampledRig()


@pytest.fixture
def parts(bm):
    """A step of 2 ms, a model of 3 ms, and a step of 15 ms that is mostly in another function."""

    def prepare(x=None):
        bm.work(2)

    def iou():
        bm.work(14)

    def nms(x=None):
        bm.work(1)
        iou()

    return prepare, bm.op("model", 3, stage=INFERENCE), nms


THE_THREE = {"nms": (POST, 15), "model": (INFERENCE, 3), "prepare": (PRE, 2)}


def name_of_entry(bm):
    return bm.report()._overview.pipelines[0].name


def test_a_bare_loop(bm, parts):
    prepare, model, nms = parts
    bm.work(50)
    for _ in range(30):
        prepare()
        model()
        nms()
    bm.work(7)
    line = test_a_bare_loop.__code__.co_firstlineno + 3
    report = bm.report()
    assert list(bm.rows().items()) == list(THE_THREE.items())
    assert bm.detail() == [("prepare (sampled)", 2), ("model", 3), ("nms (sampled)", 15)]
    assert (bm.summary(), bm.sizes()) == (summary(2, 3, 15, 0), (30, 1, 30))
    assert bm.paths("calls") == {"model": 30}
    assert report.breakdown()[0] == {
        **{"name": "nms", "location": f"{__file__}:{line + 3}", "stage": POST, "ms": 15, "share": 0.75},
        **{"sampled": True, "waiting": 0, "inside": ANY},
    }
    assert report.wall() == {"imports": 0, "loading": 0, "work": 600, "idle": 0, "other": 57, "total": 657}
    assert report.verdict == (
        f"Loop at test_account.py:{line}: 30 passes, 20 ms each (preprocessing 10%, inference 15%, postprocessing "
        f"75%). nms (test_account.py:{line + 3}) takes 75% of it, nearly all in iou. "
        "A faster model would save at most 15%."
    )


def test_a_helper_that_holds_the_model_is_looked_through(bm, parts):
    prepare, model, nms = parts

    def handle():
        prepare()
        with contextlib.nullcontext():
            model()
        nms()

    for _ in range(5):
        handle()
    assert (bm.rows(), bm.sizes()[0]) == (THE_THREE, 5)


@needs_columns
def test_one_line_and_a_comprehension(bm, parts):
    prepare, model, nms = parts
    assert len([nms(model(prepare(x))) for x in range(5)]) == 5
    assert (bm.rows(), bm.sizes()[0]) == (THE_THREE, 5)


def test_a_call_whose_arguments_are_unpacked_comes_after_them(bm):
    tokenize, model = bm.named("tokenize")(lambda: bm.work(2) or {"ids": 1}), bm.op("model", 3, stage=INFERENCE)
    for _ in range(8):
        model(**tokenize())
    assert (bm.summary(), bm.sizes()[0]) == (summary(2, 3, 0, 0), 8)


@pytest.mark.parametrize("library", [False, True])
def test_a_call_that_repeats_a_function(bm, parts, library):
    prepare, model, nms = parts

    def handle(*_):
        prepare()
        model()
        nms()

    bm.work(40)
    if library:
        stack = contextlib.ExitStack()
        for _ in range(5):
            stack.callback(handle)
        stack.close()
    else:
        list(map(handle, range(5)))
    assert (bm.rows(), bm.sizes()[0]) == (THE_THREE, 5)


def test_a_loops_head_is_preprocessing(bm, parts):
    _, model, _ = parts

    def read():
        for _ in range(5):
            bm.wait(6)
            yield

    for _ in read():
        model()
    assert bm.summary() == summary(6, 3, 0, 0)
    assert bm.report().breakdown()[0]["waiting"] == 1
    bm.reset()
    left = iter(range(4, -1, -1))
    while bm.work(4) or next(left):
        model()
    assert bm.summary() == summary(5, 3, 0, 0)


def test_nested_loops(bm, parts):
    prepare, model, nms = parts
    for _ in range(2):
        bm.work(10)
        for _ in range(5):
            prepare()
            model()
            nms()
    assert bm.rows() == THE_THREE | {"bm.work [outer loop]": (PRE, 2)}
    assert bm.sizes()[0] == 10


def test_an_inner_loop_that_holds_only_some_calls(bm, parts):
    _, model, nms = parts
    tokenize = bm.op("tokenize", 1)
    for _ in range(4):
        tokenize()
        for _ in range(3):
            model()
        nms()
    assert (bm.summary(), bm.sizes()[0]) == (summary(1, 9, 15, 0), 4)


def test_a_loop_over_the_steps_and_two_arms_of_an_if(bm):
    steps = [bm.op("resize", 1), bm.op("net", 4, stage=INFERENCE), bm.op("top", 2)]
    for _ in range(3):
        for step in steps:
            step()
    assert (bm.summary(), bm.sizes()[0]) == (summary(1, 4, 2, 0), 3)
    bm.reset()
    small, large = bm.op("small", 2, stage=INFERENCE), bm.op("large", 6, stage=INFERENCE)
    for number in range(6):
        if number % 2:
            small()
        else:
            large()
    assert (bm.summary(), bm.sizes()[0]) == (summary(0, 4, 0, 0), 6)


def test_several_models_are_one_table_and_the_index_is_set_up(bm):
    encode = bm.op("encode", 1, bm.op("forward", 4, stage=INFERENCE), items=len)
    generate = bm.op("generate", 10, stage=INFERENCE)

    def search():
        bm.work(30)

    encode(range(100))
    for _ in range(4):
        encode("q")
        search()
        generate()
    report = bm.report()
    assert (len(report._overview.pipelines), bm.sizes(), bm.summary()["End-to-End"]) == (1, (4, 1, 4), 45)
    assert report.breakdown()[0]["name"] == "search"
    assert table_rows(report, "Set-up")[0][:3] == ["encode", 1, 5]
    assert bm.paths("calls", "items") == {"encode": (5, 104), "encode > forward": (5, 0), "generate": (4, 0)}


def test_a_call_that_makes_the_iterable_makes_no_loop(bm, parts):
    _, model, nms = parts
    for _ in model() or range(3):
        nms()
    assert name_of_entry(bm) == "(loop)"
    assert bm.rows("(program)") == {"nms": (POST, 45)}
    assert re.match(
        r"The program took 48 ms after start-up. nms \S+ takes 94% of it, nearly all in iou. A faster",
        bm.report().verdict,
    )


def test_a_timed_generator_as_the_iterable(bm, parts):
    _, model, nms = parts

    @bm.named("predict")
    def predict():
        for _ in range(4):
            yield model()

    for _ in predict():
        nms()
    assert (bm.summary(), bm.sizes()[0]) == (summary(0, 3, 15, 0), 4)


def test_warm_up_passes_are_left_out():
    bm = SampledRig(warmup=2)
    model = bm.named("model", INFERENCE)(lambda ms: bm.work(ms))
    for ms in (100, 100, *[5] * 6):
        bm.work(ms)
        model(ms)
        bm.work(2 * ms)
    assert (bm.summary(), bm.sizes()[0]) == (summary(5, 5, 10, 0), 6)


def test_time_while_paused_and_before_a_reset_is_in_no_pass(bm, parts):
    prepare, model, nms = parts
    for number in range(9):
        if number == 2:
            bm.reset()
        bm.stop_timing() if number in (4, 5) else bm.start_timing()
        prepare()
        model()
        nms()
    assert (bm.rows(), bm.sizes()[0]) == (THE_THREE, 5)


def test_an_entry_points_own_time_gets_rows(bm, parts):
    prepare, model, nms = parts

    @bm.named("predict")
    def predict():
        prepare()
        model()
        nms()

    predict()
    assert (name_of_entry(bm), bm.rows()) == ("predict", THE_THREE)
    assert bm.paths("self_ms") == {"predict": 17, "predict > model": 3}
    bm.reset()
    for _ in range(2):
        predict()
    assert bm.rows() == {f"predict > {name}": row for name, row in THE_THREE.items()}


def test_a_spans_own_time_gets_rows(bm, parts):
    prepare, model, nms = parts
    with bm.span("request"):
        prepare()
        model()
        nms()
    assert bm.rows() == THE_THREE


def test_a_loop_on_a_thread_and_a_function_in_a_pool(bm, parts):
    prepare, model, nms = parts

    def handle(_=None):
        prepare()
        model()
        nms()

    def consume():
        for _ in range(4):
            handle()

    thread = threading.Thread(target=consume)
    thread.start()
    thread.join()
    assert (bm.rows(), bm.sizes()[0]) == (THE_THREE, 4)
    bm.reset()
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(handle, range(6)))
    assert (name_of_entry(bm), bm.rows(), bm.sizes()[0]) == ("handle", THE_THREE, 6)


def test_an_await_is_waiting_and_not_another_tasks_work(bm, parts):
    _, model, nms = parts

    async def fetch():
        await asyncio.sleep(0)

    async def other():
        while True:
            bm.work(10)
            bm.look_at_tasks()
            await asyncio.sleep(0)

    async def main():
        bm.locator.follow_task(asyncio.current_task())
        task = asyncio.create_task(other())
        for _ in range(4):
            await fetch()
            model()
            nms()
        task.cancel()

    asyncio.run(main())
    [row] = [row for row in bm.report().breakdown() if "fetch" in row["name"]]
    assert (row["stage"], row["ms"], row["waiting"], bm.summary()) == (PRE, 10, 1, summary(10, 3, 15, 0))


def test_a_feeding_thread_is_background(bm, parts):
    _, model, _ = parts
    asked, frames, resize = queue.Queue(), queue.Queue(), bm.op("resize", 2, stage=PRE)

    def decode():
        bm.work(8)

    def reader():
        while asked.get():
            decode()
            resize()
            frames.put(1)

    def next_frame():
        asked.put(True)
        frames.get()
        bm.wait(10)

    thread = threading.Thread(target=reader)
    thread.start()
    for _ in range(5):
        next_frame()
        model()
    asked.put(False)
    thread.join()
    report = bm.report()
    assert len(report._overview.pipelines) == 1
    decoding, resizing = report.background()
    assert [(row["where"], row["name"], row["sampled"]) for row in (decoding, resizing)] == [
        ("thread reader", "decode", True),
        ("thread reader", "resize", False),
    ]
    assert (resizing["ms"], decoding["share"] + resizing["share"]) == (10, pytest.approx(1))
    assert f"waiting while thread reader spends {decoding['share']:.0%} in decode" in report.verdict


def test_a_cost_is_ranked_by_operation():
    bm = Rig()
    resize = bm.op("resize", 15)
    bm.op("predict", 1, *(bm.op(f"view {n}", 0, resize) for n in range(5)), bm.op("net", 22, stage=INFERENCE))()
    assert "takes 77% of it, called from 5 places" in bm.report().verdict


def test_without_samples_the_gaps_are_other():
    bm = Rig(auto=True)
    model = bm.op("model", 3, stage=INFERENCE)
    for _ in range(4):
        model()
        bm.work(8)
    assert (bm.summary(), bm.sizes()[0]) == (summary(0, 3, 0, 6), 4)
    assert "Other is 67% of it" in bm.report().verdict


def test_without_the_whole_run_the_verdict_says_what_is_not_covered():
    bm = Rig()
    predict = bm.op("predict", 0, bm.op("net", 5, stage=INFERENCE))
    for _ in range(4):
        predict()
        bm.work(15)
    assert bm.summary() == summary(0, 5, 0, 0)
    assert "75% of the run's 80 ms is outside any timed call" in bm.report().verdict
    assert "Work on the model" not in bm.report().verdict


def test_too_few_samples_are_not_ranked(bm):
    model = bm.op("model", 1, stage=INFERENCE)
    for _ in range(3):
        model()
        bm.work(2)
    assert bm.summary() == summary(0, 1, 0, 2)
    assert "too few samples" in bm.report().verdict


def test_a_program_with_no_source_gets_its_totals(bm, parts):
    prepare, model, nms = parts
    source = "for _ in range(40):\n prepare()\n model()\n nms()"
    exec(compile(source, "<generated>", "exec"), {"prepare": prepare, "model": model, "nms": nms})
    assert bm.sizes()[0] == 40
    assert bm.summary()["End-to-End"] == pytest.approx(20, rel=0.03)
    assert next(iter(bm.rows())) == "nms"


def test_a_notebook_cell(bm, parts, monkeypatch):
    prepare, model, nms = parts
    source = "for _ in range(4):\n    prepare()\n    model()\n    nms()\n"
    monkeypatch.setitem(linecache.cache, "<ipython-input-1>", (0, None, source.splitlines(True), "<ipython-input-1>"))
    exec(compile(source, "<ipython-input-1>", "exec"), {"prepare": prepare, "model": model, "nms": nms})
    assert (name_of_entry(bm), bm.rows()) == ("Loop at <ipython-input-1>:1", THE_THREE)


def test_strings_and_comments_are_not_saved(bm, parts, tmp_path):
    _, model, _ = parts

    class Slow:
        def __getitem__(self, key):
            bm.work(20)

    for _ in range(2):
        model()
        _ = Slow()["hunter2"]  # hunter3
    bm.report().save(tmp_path)
    assert "_ = Slow()['']" in bm.rows()
    assert "hunter" not in (tmp_path / "run.json").read_text()


def test_it_keeps_none_of_the_programs_objects_alive(bm, parts):
    _, model, _ = parts

    def handle():
        image = threading.Event()
        model()
        return weakref.ref(image)

    assert [handle()() for _ in range(3)] == [None] * 3


def test_under_a_debugger_frames_are_left_unmarked(bm, parts):
    prepare, model, nms = parts
    before = sys.gettrace()
    sys.settrace(lambda *_: None)
    try:
        for _ in range(5):
            prepare()
            model()
            nms()
        assert sys._getframe().f_trace is None
    finally:
        sys.settrace(before)
    assert (bm.rows(), bm.sizes()[0]) == (THE_THREE, 5)


def test_a_saved_run_gives_the_same_view(bm, parts, tmp_path):
    prepare, model, nms = parts
    for _ in range(5):
        prepare()
        model()
        nms()
    report = bm.report()
    report.save(tmp_path)
    loaded = pipeinstr.load(tmp_path)
    assert (str(loaded), loaded.breakdown(), loaded.wall()) == (str(report), report.breakdown(), report.wall())
    with pytest.raises(ValueError, match="choose from 'Loop at"):
        loaded.breakdown("absent")


def test_the_brief_report(capsys):
    bm = SampledRig(auto=True)
    steps = [bm.op(f"step {n}", n) for n in range(1, 16)]
    model = bm.op("model", 50, stage=INFERENCE)
    for _ in range(3):
        for step in steps:
            step()
        model()
    text = to_text(brief_blocks(bm.report()._overview, is_collected=False, with_call_tree=False))
    assert [row[0] for row in table_rows(text, "Detail Data")] == [
        *(f"step {n}" for n in range(7, 16)),
        "model",
        "(6 more rows)",
    ]
    assert table_rows(text, "Detail Data")[-1][2] == 21
    assert len(text.splitlines()) <= 40
    assert " ".join(text.split()).endswith(bm.report().verdict)
    bm.collect()
    printed = capsys.readouterr().err
    assert (printed.startswith("\nOperation Info"), len(table_rows(printed, "Detail Data"))) == (True, 16)


def test_loading_in_an_outer_loop_begins_no_pass(bm, parts):
    _, model, _ = parts
    load = time_target(bm._recorder, lambda: bm.work(10), Options("load", role=Role.LOADING))
    for _ in range(2):
        load()
        for _ in range(5):
            model()
    assert (bm.sizes()[0], bm.summary()["End-to-End"]) == (10, 5)


def test_waiting_for_an_input_that_never_comes_is_in_no_pass(bm, parts):
    _, model, nms = parts

    def take(ms):
        bm.wait(ms)
        return ms < 500

    for ms in (1, 1, 1, 1, 500):
        if not take(ms):
            break
        model()
        nms()
    assert bm.summary() == summary(1, 3, 15, 0)


def test_a_slow_first_input_is_part_of_the_work(bm, parts):
    _, model, _ = parts
    for ms in (400, 5, 5, 5):
        bm.wait(ms)
        model()
    report = bm.report()
    assert (report.wall()["work"], report.wall()["other"]) == (427, 0)
    assert throughput(report._overview.pipelines[0]) == pytest.approx(4 / 0.427)


def test_our_own_time_is_in_no_figure(bm, parts):
    prepare, _, nms = parts
    recorder = bm._recorder
    slow = iter([7, 3])
    inner = bm.op("inner", 1, items=lambda: bm.work(next(slow, 0)) or 1)
    model = bm.op("model", 2, inner, stage=INFERENCE)
    recorder.choose_top = lambda span, choose=recorder.choose_top: bm.work(50) or choose(span)
    recorder.publish = lambda is_outermost: bm.work(4 * is_outermost)
    for _ in range(10):
        prepare()
        recorder.as_own_time(bm.work, 5)
        model()
        nms()
    report = bm.report()
    [loop] = report._overview.pipelines
    assert bm.summary() == summary(2, 3, 15, 0)
    assert bm.paths("max_ms", "self_ms") == {"model": (3, 20), "model > inner": (1, 10)}
    assert (loop.entry.iterations.high, report.wall()["total"]) == (20_000_000, 200)
    assert throughput(loop) == pytest.approx(50)


def run_ten_tasks(bm, parts):
    """They are all ready at once, so each waits only for the others."""
    prepare, model, nms = parts

    async def handle():
        await asyncio.sleep(0)
        bm.look_at_tasks()
        prepare()
        model()
        nms()

    async def main():
        tasks = [asyncio.create_task(handle()) for _ in range(10)]
        for task in tasks:
            bm.locator.follow_task(task)
        await asyncio.gather(*tasks)

    asyncio.run(main())


def test_a_task_ends_when_it_returns(bm, parts):
    run_ten_tasks(bm, parts)
    assert bm.summary() == summary(92, 3, 15, 0)


def advice(bm):
    return bm.report().verdict.rpartition(". ")[2]


def test_a_model_that_is_only_just_the_largest_is_not_all_the_advice(bm, parts):
    prepare, _, nms = parts
    model = bm.op("model", 16, stage=INFERENCE)
    for _ in range(4):
        prepare()
        model()
        nms()
    assert re.fullmatch(r"A faster model would save at most 48%, and next comes nms \(.*\) with 45%.", advice(bm))


def test_one_call_gets_advice_and_is_not_told_to_sample(bm):
    bm.op("model", 500, stage=INFERENCE)()
    assert advice(bm) == "Work on the model."
    bm.reset()
    bm.op("model", 500, stage=INFERENCE)()
    bm.clock.work(500)
    assert advice(bm) == "50% of the run's 1 s is outside any timed call."


def test_set_up_that_outlasts_the_loop_is_named(bm, parts):
    _, model, _ = parts
    bm.op("index", 900, stage=INFERENCE)()
    for _ in range(10):
        model()
    assert re.search(r"only 3% of the 930 ms after start-up: outside it, index \S+ takes 97%", bm.report().verdict)
    assert advice(bm).startswith("Start there; next, model")


def test_timed_calls_that_outlast_the_loop_are_named(bm, parts):
    _, model, _ = parts
    tokenize = bm.op("tokenize", 20, stage=PRE)
    for _ in [tokenize() for _ in range(10)]:
        model()
    assert re.search(r"outside it, tokenize \S+ takes 87% of that", bm.report().verdict)
    bm.reset()
    for _ in range(10):
        model()
    bm.op("large", 900, stage=INFERENCE)()
    assert re.search(r"outside it, large \S+ takes 97% of that", bm.report().verdict)


def test_much_code_outside_the_loop_is_named(bm, parts):
    _, model, nms = parts
    for _ in range(20):
        model()
    for _ in range(3):
        nms()
    assert advice(bm).startswith("Look outside it too, 45 ms against 60 ms: nms")


def test_slow_start_up_is_a_sentence_after_the_next_step(bm, parts):
    _, model, nms = parts
    time_target(bm._recorder, lambda: bm.work(900), Options("load", role=Role.LOADING))()
    for _ in range(2):
        model()
        nms()
    assert "A faster model would save at most 17%. Start-up (loading 900 ms) took far longer" in bm.report().verdict


def test_a_wait_is_not_blamed_on_code_that_ran_before_the_loop(bm, parts):
    _, model, nms = parts
    nms()
    for _ in range(10):
        bm.wait(5)
        model()
    assert "takes 62% of it, waiting. " in bm.report().verdict


def test_tasks_that_wait_for_each_other_are_judged_by_their_work(bm, parts):
    run_ten_tasks(bm, parts)
    assert "they keep the event loop busy for 200 ms: nms (" in bm.report().verdict
    assert bm.report().verdict.endswith("takes 75% of that, nearly all in iou. A faster model would save at most 15%.")


def test_a_loader_names_the_largest_step_of_its_dataset(bm, parts):
    prepare, model, nms = parts

    class Images:
        def __init__(self, **_):
            pass

        def __getitem__(self, index):
            if index == 4:
                raise IndexError
            prepare()
            nms()
            bm.work(14)

    for _ in Images(batch_size=8, shuffle=False, num_workers=0, pin_memory=False):
        model()
    assert next(iter(bm.rows())) == "for _ in Images(...)"
    assert re.search(r"nearly all in \S*__getitem__: 48% in nms \(\S+\), nearly all in iou\.", bm.report().verdict)


def test_a_feeders_timed_call_is_split_into_its_steps(bm, parts):
    _, model, nms = parts
    resize = bm.op("resize", 5)

    @bm.named("load")
    def load():
        nms()
        resize()

    thread = threading.Thread(target=lambda: [load() for _ in range(4)])
    thread.start()
    thread.join()
    for _ in range(4):
        model()
    assert [(row["name"], row["share"]) for row in bm.report().background()] == [("nms", 0.75), ("resize", 0.25)]


def test_a_kernels_cell_is_named_as_in_the_notebook(bm, parts, monkeypatch):
    names = {"/tmp/ipykernel_7/734542105.py": ("Cell", "In[3]")}
    shell = SimpleNamespace(compile=SimpleNamespace(format_code_name=names.get))
    module = SimpleNamespace(InteractiveShell=SimpleNamespace(initialized=lambda: True, instance=lambda: shell))
    monkeypatch.setitem(sys.modules, "IPython.core.interactiveshell", module)
    source, [file] = "for _ in range(4):\n    model()\n    nms()\n", names
    monkeypatch.setitem(linecache.cache, file, (0, None, source.splitlines(True), file))
    exec(compile(source, file, "exec"), {"model": parts[1], "nms": parts[2]})
    assert (name_of_entry(bm), bm.report().breakdown()[0]["location"]) == ("Loop at In[3]:1", "In[3]:3")


def test_rounding_leaves_nothing_over_as_other(bm, parts):
    prepare, model, nms = parts
    for _ in range(7):
        prepare()
        model()
        nms()
        bm.clock.work(1)
    assert bm.summary()["Other"] == 0


def test_long_names_leave_the_brief_report_at_40_lines():
    bm = SampledRig(auto=True)
    steps = [bm.op(f"step {n} with a name that is{' very' * 12} long", n) for n in range(1, 16)]
    model = bm.op("model", 50, stage=INFERENCE)
    for _ in range(3):
        for step in steps:
            step()
        model()
    text = to_text(brief_blocks(bm.report()._overview, is_collected=False, with_call_tree=False))
    assert (len(text.splitlines()) < 40, "step 15" in text) == (True, True)


def test_tasks_last_no_longer_than_their_event_loop(bm, parts):
    _, model, _ = parts

    async def handle(turn):
        await turn.wait()
        model()

    async def main():
        loop, turns = asyncio.get_running_loop(), [asyncio.Event() for _ in range(4)]
        tasks = [asyncio.create_task(handle(turn)) for turn in turns]
        for task in tasks:
            bm.locator.follow_task(task)
        for turn, task in zip(turns, tasks, strict=True):
            loop.call_soon(bm.wait, 97)
            loop.call_soon(turn.set)
            await task

    bm.clock.work(1)
    asyncio.run(main())
    assert throughput(bm.report()._overview.pipelines[0]) == pytest.approx(4 / 0.4, rel=0.01)


@pytest.mark.parametrize(
    ("mode", "advice"),
    [("auto", "unset INFER_BENCHMARK_ITERS to"), (1, "unset INFER_BENCHMARK_ITERS and set INFER_BENCHMARK_SAMPLING=1")],
)
def test_with_repeats_the_verdict_says_how_to_sample(auto, mode, advice):
    program = "work(500); benchmark.timeit(lambda: benchmark.timeit(work)(5))()"
    assert advice in auto(program, fake_time=True, compare=False, INFER_BENCHMARK=mode, INFER_BENCHMARK_ITERS=2).verdict


def test_the_note_on_the_fallback_sampler_outlasts_a_reset(auto):
    program = "from pipeinstr import benchmark; benchmark.reset(); benchmark.timeit(lambda: 0)()"
    notes = auto(program, compare=False, PIPEINSTR_PURE_PYTHON=1).notes
    assert any("coarser fallback" in note for note in notes)


def test_compare_does_not_list_a_sampled_row_that_is_hit_by_chance():
    def launch(tiny_ms, added_ms):
        bm = SampledRig()
        net = bm.named("net", INFERENCE)(lambda: bm.work(20))

        def prepare():
            bm.work(20)

        def tiny(ms):
            bm.work(ms)

        def added():
            bm.work(added_ms)

        for number in range(10):
            prepare()
            tiny(tiny_ms * (number == 5))
            net()
            added()
        return bm.report()._run

    comparison = Gate([Launch(launch(0, 0))], [Launch(launch(1, 5))], Rules()).comparisons[0]
    assert (comparison.added, comparison.removed) == (["added (sampled)"], [])


def test_a_workers_warm_up_is_set_up_though_another_worker_already_serves():
    def worker(starts_at_ms):
        bm = SampledRig()
        net = bm.op("net", 5, stage="inference")
        bm.wait(starts_at_ms)
        net()
        request = Request(service_of(bm._recorder), "GET")
        request.begin()
        request.name_route("/", None)
        net()
        request.end()
        return bm.report()

    overview = pipeinstr.merge([worker(1), worker(3000)])._overview
    assert [(pipeline.name, pipeline.iters) for pipeline in overview.pipelines] == [("GET /", 2)]
    assert [(node.name, node.calls) for node in overview.setup] == [("net", 2)]
