"""Signals, finalizers and interrupts, wherever they land."""

import _thread
import contextlib
import contextvars
import functools
import gc
import itertools
import os
import random
import signal
import sys

import pytest
from simulated_device import simulated_torch
from support import Clock, Rig, paths_of

from pipeinstr.common.interrupts import ignoring

OURS = os.path.dirname(sys.modules["pipeinstr"].__file__)
NEVER_AT = ("__del__", "<genexpr>")  # closing the latter looks like a call, but handles no signal


class Alarm(Exception):
    pass


@pytest.fixture
def interrupt():
    """Raises Alarm from a real signal handler."""

    def handler(*_):
        raise Alarm

    before = signal.signal(signal.SIGUSR1, handler)
    yield lambda *_: signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, before)


@contextlib.contextmanager
def at_our_nth_call(number, action):
    """Runs `action` where Python would handle a signal: as one of our functions begins, or a built-in returns to it."""

    def profile(frame, event, _):
        nonlocal number
        is_ours = frame.f_code.co_filename.startswith(OURS) and frame.f_code.co_name not in NEVER_AT
        if event in ("call", "c_return") and is_ours:
            number -= 1
            if number < 0:
                sys.setprofile(None)
                seen.append(True)
                action()

    seen = []
    sys.setprofile(profile)
    try:
        yield seen
    finally:
        sys.setprofile(None)


def every_form(bm):
    step = bm.op("step", 1, lambda: bm.count("things"), items=lambda: 2)
    read = bm.named("read")(lambda: (bm.work(1) for _ in "ab"))

    @bm.named("post")
    def post(items):
        for _ in items:
            yield step()

    @bm.named("predict")
    def predict():
        with bm.span("block"):
            step()
        list(post(read()))

    return predict


@pytest.mark.parametrize("is_warm", [False, True])
def test_an_interrupt_reaches_the_program_and_costs_only_the_call_it_cut(interrupt, is_warm):
    for number in range(10_000):
        bm = Rig()
        predict, later = every_form(bm), bm.op("later", 1)
        for _ in range(2 * is_warm):
            predict()
        was_raised = False
        try:
            with at_our_nth_call(number, interrupt) as seen:
                predict()
        except Alarm:
            was_raised = True
        if not seen:
            break
        later()
        assert was_raised, number
        report = bm.report()
        calls = paths_of(report, "calls")
        assert calls["later"] == 1, number
        assert calls.get("predict", 0) in (2 * is_warm, 2 * is_warm + 1), number
        assert "still running" not in " ".join(report.notes), number
    assert number > 20


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_signal_handler_that_runs_timed_code_loses_nothing(is_warm):
    for number in range(10_000):
        bm = Rig()
        predict, tick = every_form(bm), bm.op("tick", 1)
        for _ in range(2 * is_warm):
            predict()
        with at_our_nth_call(number, tick) as seen:
            predict()
        if not seen:
            break
        calls = {}
        for path, count in bm.paths("calls").items():
            calls[path.rpartition(" > ")[2]] = calls.get(path.rpartition(" > ")[2], 0) + count
        once = {"predict": 1, "block": 1, "step": 3, "read": 1, "post": 1}
        assert calls == {name: count * (1 + 2 * is_warm) for name, count in once.items()} | {"tick": 1}, number
    assert number > 20


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_an_interrupt_while_waiting_for_a_device(monkeypatch, error):
    clock = Clock()
    torch = simulated_torch(clock, "cuda")
    monkeypatch.setitem(sys.modules, "torch", torch)
    bm, synchronize, errors = Rig(clock, device_timing="sync"), torch.cuda.synchronize, []

    def interrupted(index):
        was_busy = torch.cuda.busy_until[0, 0] > clock()
        synchronize(index)
        if errors and was_busy:
            raise errors.pop()

    torch.cuda.synchronize = interrupted
    net = bm.op("net", 0, lambda: torch.cuda.launch(20), stage="inference")
    net()
    errors.append(error)
    with pytest.raises(error):
        net()
    net()
    assert bm.paths("calls", "max_ms") == {"net": (3, 20)}


def test_our_own_faults_are_told_from_the_programs_interrupts(interrupt):
    with ignoring(OSError):
        raise TimeoutError(110, "a network disk timed out")
    with pytest.raises(TimeoutError), ignoring(OSError):
        raise TimeoutError
    with pytest.raises(Alarm), ignoring(Exception):
        interrupt()


def test_the_collector_closes_a_timed_generator_inside_a_context_variables_set(bm):
    """Before Python 3.12, setting a variable there frees what the outer `set` is using."""
    request_id, rng = contextvars.ContextVar("request_id"), random.Random(0)

    class Session:
        def __init__(self):
            self.stream = self.tokens()  # a cycle

        @bm.named("tokens")
        def tokens(self):
            yield 1
            yield 2

    handle = bm.named("handle")(lambda: next(Session().stream))

    def request(number):
        junk = [[] for _ in range(rng.randrange(20))]
        request_id.set(number)
        handle()
        return request_id.get(), junk

    thresholds = gc.get_threshold()
    gc.set_threshold(30)
    try:
        assert [contextvars.copy_context().run(request, n)[0] for n in range(3000)] == list(range(3000))
    finally:
        gc.set_threshold(*thresholds)
    gc.collect()
    assert bm.paths("calls", "yields")["handle > tokens"] == (3000, 3000)


@pytest.mark.parametrize("action", ["interrupt", "call"])
def test_whatever_comes_between_while_a_path_is_made(interrupt, action):
    """A call there stands for another thread's, too."""
    for number in itertools.count():
        bm = Rig()
        known, new = bm.op("known", 1), bm.op("new", 1, lambda bm=bm: bm.count("things"))
        known()
        recording = bm._recorder.recording
        recording.new_paths = []
        with contextlib.suppress(Alarm), at_our_nth_call(number, interrupt if action == "interrupt" else known) as seen:
            new()
        known()
        new()
        assert bm.paths("counters")["new"]["things"] >= 1
        told = {path.name for path in recording.new_paths}
        assert told >= {"new", "things"}
        if not seen:
            break


def test_a_signal_that_arrives_as_a_block_opens(bm, interrupt):
    def block():
        with bm.span("block"):
            bm.work(0)

    block()
    # No Python code runs in this clock, so the signal is handled only after the compiled core has returned.
    signalled = map(bool, map(_thread.interrupt_main, [signal.SIGUSR1]))
    bm._recorder.clock = functools.partial(next, itertools.chain([0], signalled, itertools.repeat(0)))
    with pytest.raises(Alarm):
        block()
    bm.op("after")()
    assert set(bm.paths("calls")) == {"block", "after"}


def test_a_block_runs_no_finalizer_in_which_a_signal_would_be_lost(bm):
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        with bm.span("block"):
            pass
    finally:
        sys.setprofile(None)
    assert not {"__del__", "_end_if_cut_short"} & set(called)


def test_a_reset_at_any_point_of_a_call_leaves_later_calls_recorded():
    for number in itertools.count():
        bm = Rig()
        first, later = bm.op("first", 1), bm.op("later", 1)
        with at_our_nth_call(number, bm.reset) as seen:
            first()
        later()
        assert bm.paths("calls")["later"] == 1, number
        if not seen:
            break


def test_a_reset_on_another_thread_does_not_harm_a_call_that_is_just_ending(capsys):
    """That thread listed the call while it ran, and has it forget its figures a moment later."""
    for number in itertools.count():
        bm, spans = Rig(), []
        call = bm.op("call", 1, lambda bm=bm, spans=spans: spans.append(bm._recorder.current_span()), items=2)
        with at_our_nth_call(number, lambda spans=spans: spans and spans[0].forget()) as seen:
            call()
        bm.op("later", 1)()
        report = bm.report()
        rows = paths_of(report, "calls", "errors", "total_ms", "self_ms")
        assert rows.pop("later") == (1, 0, 1, 1), number
        assert rows in ({}, {"call": (1, 0, 1, 1)}), number  # forgotten or whole, and never a part
        assert bm._recorder.current_span() is None, number
        assert "still running" not in " ".join(report.notes), number
        if not seen:
            break
    assert number > 2
    assert capsys.readouterr().err == ""


def test_a_stream_that_ends_at_any_point_of_a_report():
    for number in itertools.count():
        bm = Rig()
        items = bm.named("stream")(lambda bm=bm: (bm.work(1) for _ in "ab"))()
        next(items)
        with at_our_nth_call(number, functools.partial(list, items)) as seen:
            bm._recorder.catch_up()
        if not seen:
            break
        assert bm.paths("calls", "yields") == {"stream": (1, 2)}, number


@pytest.mark.parametrize("form", ["call", "step"])
def test_a_signal_that_arrives_as_an_exception_is_raised(bm, interrupt, form):
    # This raises StopIteration with the signal still to be handled. Python 3.10 does that as `except` begins.
    signalling = filter(None, map(_thread.interrupt_main, [signal.SIGUSR1]))
    if form == "call":
        run = bm.named("cut")(functools.partial(next, signalling))
    else:
        run = bm.watch_generator(signalling, "cut").__next__
    with pytest.raises(Alarm), contextlib.suppress(StopIteration):
        run()
    bm.op("after")()
    assert bm.paths("calls") == {"cut": 1, "after": 1}
