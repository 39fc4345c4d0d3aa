"""Both samplers, each in a program of its own. A test waits until a stack has been seen; it never measures a time."""

import importlib.util
import platform
import sys

import pytest

HAS_NATIVE = (
    sys.platform == "linux" and sys.version_info < (3, 15) and importlib.util.find_spec("pipeinstr.sampling._sampler")
)
needs_native = pytest.mark.skipif(not HAS_NATIVE, reason="there is no native sampler here")

START = """
    import os, sys, threading, time
    from pipeinstr.sampling.frames import frame_of
    from pipeinstr.sampling.start import start_sampler
    from pipeinstr.source.sums import read_sums

    notes = []
    sampler = start_sampler(notes.append)

    def samples(bucket=None):
        return [one for its, sums in read_sums(sampler.sums()).items() for one in sums if bucket in (None, its)]

    def names(sample):
        return [frame.function for frame in sample.frames]

    def is_waiting(sample):
        return sample.weight.waiting_ns > 0

    def until(find):
        deadline = time.monotonic() + 60  # only so that a failure ends
        while not (found := find()):
            assert time.monotonic() < deadline, notes
            time.sleep(0.002)
        return found

    def wait_for(is_wanted, bucket=None):
        return until(lambda: next(filter(is_wanted, samples(bucket)), None))

    def wait_for_myself():
        sampler.clear()
        return wait_for(lambda sample: "wait_for" in names(sample))

    def in_thread(function, *arguments):
        thread = threading.Thread(target=function, args=arguments, daemon=True)
        thread.start()
        return thread

    def in_bucket(thread, bucket):
        lane = sampler.thread_lane(thread.native_id)
        lane.words[1] = bucket
        return lane
"""
# Makes process_vm_readv answer with ACTION, in this process alone.
SECCOMP = """
    import ctypes, os, struct
    steps = [(0x20, 0, 0, 0), (0x15, 0, 1, 310), (6, 0, 0, int(os.environ["ACTION"], 16)), (6, 0, 0, 0x7FFF0000)]
    steps = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, long = ctypes.CDLL(None).prctl, ctypes.c_long
    assert prctl(38, long(1), long(0), long(0), long(0)) == 0
    assert prctl(22, long(2), struct.pack("HP", 4, ctypes.addressof(steps))) == 0
"""


def runner(script, method):
    def run(source, before=""):
        pure = "1" if method == "thread" else ""
        check = f"assert sampler.method == {method!r}, notes"
        result = script(before, START, check, source, "print('done')", PIPEINSTR_PURE_PYTHON=pure)
        assert (result.stdout, result.stderr) == ("done\n", "")

    return run


@pytest.fixture(params=[pytest.param("native", marks=needs_native), "thread"])
def either(request, script):
    return runner(script, request.param)


@pytest.fixture
def native(script):
    if not HAS_NATIVE:
        pytest.skip("there is no native sampler here")
    return runner(script, "native")


@pytest.fixture
def fallback(script):
    return runner(script, "thread")


def test_a_sample_has_the_frames_that_python_reports(either):
    either("""
        class Größe:
            def __init__(self):
                for _ in steps():
                    pass

            def 検査(self):
                live = sys._getframe().f_back
                sample = wait_for(lambda sample: "wait_for" in names(sample) and names(sample)[1] == "outer")
                expected = []
                while live:
                    expected.insert(0, frame_of(live))
                    live = live.f_back
                return expected, sample.frames[: len(expected) + 1]

        def steps():
            seen.append(
                Größe.検査(**dict(self=None))
            )
            yield

        def outer():
            count = 0
            while Größe() and count < 40:  # long enough for Python to specialise the code
                count += 1
                sampler.clear()

        seen = []
        outer()
        for expected, frames in seen[-1:] + seen[:1]:
            assert list(frames[:-1]) == expected, (frames, expected)
            assert [frame.action for frame in frames[:-1]] == ["call", "call", "next", "call"]
            assert frames[-1].function.endswith("検査") and frames[-1].file == __file__
        if sys.version_info >= (3, 11):
            assert seen[0][1][1].order == seen[-1][1][1].order
    """)


def test_a_sample_says_which_frames_are_marked(either):
    either("""
        def marked():
            sys._getframe().f_trace = print
            return only_looked_at()

        def only_looked_at():
            sys._getframe()
            return wait_for(lambda sample: "wait_for" in names(sample))

        assert [frame.function for frame in marked().frames if frame.is_marked] == ["marked"]
    """)


def test_samples_go_to_the_bucket_that_the_recorder_answers_with(either):
    either("""
        def first(): steps.get()
        def second(): steps.get()
        import queue
        steps = queue.SimpleQueue()
        lane = in_bucket(in_thread(lambda: (first(), lane.words.__setitem__(0, 7), second())), 9)
        wait_for(lambda sample: "first" in names(sample) and is_waiting(sample), bucket=9)
        steps.put(None)
        wait_for(lambda sample: "second" in names(sample), bucket=9)
        assert any("first" in names(sample) for sample in samples(7))
        assert not any("first" in names(sample) for sample in samples(9))
    """)


def test_a_recent_stretch_can_be_counted_again(either):
    either("""
        def before(): wait_for(lambda sample: "before" in names(sample))
        def during(): wait_for(lambda sample: "during" in names(sample))
        before()
        start = time.perf_counter_ns()
        during()
        sampler.add_recent(start, time.perf_counter_ns(), 7)
        assert {"before", "during"} & {name for sample in samples(7) for name in names(sample)} == {"during"}
    """)


def test_when_a_stack_was_seen_is_kept_in_periods_that_are_joined_as_they_age(either):
    either("""
        from pipeinstr.sampling.history import LENGTHS_S
        def early(): wait_for(lambda sample: "early" in names(sample) and sample.stack_over_time)
        def late(): wait_for(lambda sample: "late" in names(sample) and sample.stack_over_time)
        def periods(name):
            return {period[:2] for one in samples() if name in names(one) for period in one.stack_over_time}
        start_s = LENGTHS_S[-1]
        sampler.set_epoch(start_s * 10**9 - time.perf_counter_ns())
        early()
        for age_s, length_s in ((3000, 300), (10**6, 172_800)):
            sampler.set_epoch((start_s + age_s) * 10**9 - time.perf_counter_ns())
            late()
            until(lambda: periods("early") == {(start_s, length_s)})
        sampler.clear()
        assert not periods("early")
    """)


def test_the_sums_reach_their_file_without_the_program(either):
    either("""
        sampler.save_to(b"sums", "an id")
        until(lambda: os.path.exists("sums") and read_sums(open("sums", "rb").read(), "an id"))
        assert read_sums(open("sums", "rb").read(), "another") == {}
    """)


def test_any_name_survives(either):
    either("""
        file = 'q"\\\\\\n\\xe9\\u691c\\U0001f600\\udc80'
        exec(compile("wait_for(lambda sample: file in [frame.file for frame in sample.frames])", file, "exec"))
    """)


def test_a_busy_thread_is_seen_inside_its_loop_and_not_waiting(native):
    native("""
        def square(x):
            return x * x + x * x

        def spin():
            while True:
                square(3)

        thread = in_thread(spin)
        sample = wait_for(lambda sample: names(sample)[-2:] == ["spin", "square"] and sample.weight.known_ns)
        assert not is_waiting(sample)
    """)


def test_a_task_is_seen_as_it_runs_and_at_its_awaits_and_then_as_ended(either):
    either("""
        import types

        @types.coroutine
        def pause():
            local = (number for number in "is no awaitable")
            yield
        async def chunks():
            yield await pause()
        async def inner():
            wait_for(lambda sample: "inner" in names(sample) and not sample.is_awaiting, bucket=7)
            async for _ in chunks():
                pass
        async def outer():
            await inner()

        task = outer()
        lane = sampler.task_lane(task)
        lane.words[1] = 7
        task.send(None)
        assert not any("inner" in names(sample) for sample in samples(1))
        assert names(wait_for(lambda sample: sample.is_awaiting, bucket=7)) == ["outer", "inner", "chunks", "pause"]
        sampler.add_await(task, 5, 8)
        assert [(names(one)[-1], one.weight.time_ns) for one in samples(8)] == [("pause", 5)]
        assert not lane.words[2]
        task.close()
        assert until(lambda: lane.words[2]) < time.perf_counter_ns() + 10**9
        lane.close()
        assert samples(7)
    """)


def test_a_librarys_import_is_one_stack(native):
    native("""
        os.mkdir("site-packages")
        with open("site-packages/slow.py", "w") as file:
            file.write("import time\\ndef wait(): time.sleep(0.01)\\nwait()")
        sys.path.append("site-packages/")
        def load():
            sys.modules.pop("slow", None)
            import slow
        until(lambda: load() or any("load" in names(sample) and is_waiting(sample) for sample in samples()))
        assert "wait" not in {name for sample in samples() for name in names(sample)}
    """)


def test_a_deep_stack_keeps_both_ends(either):
    either("""
        def descend(depth):
            return descend(depth - 1) if depth else wait_for_myself()

        def top():
            return descend(700)

        found = names(top())
        assert found[:3] == ["<module>", "top", "descend"] and len(found) == 192
    """)


def test_code_at_a_reused_address_has_its_own_name(either):
    either("""
        for number in range(100, 140):
            scope = {"wait_for": wait_for}
            exec(compile(f"def step{number}(test): wait_for(test)", f"file{number}", "exec"), scope)
            scope.pop(f"step{number}")(
                lambda sample: (f"file{number}", f"step{number}") in [f[:2] for f in sample.frames]
            )
    """)


def test_nothing_of_the_programs_is_kept_alive(either):
    either("""
        import weakref

        exec("def hold(thing): wait_for(lambda sample: 'hold' in names(sample))")
        thing = threading.Event()
        references = [weakref.ref(thing), weakref.ref(hold.__code__)]
        hold(thing)
        del hold, thing
        until(lambda: not any(reference() for reference in references))
    """)


def test_stopping_ends_the_thread_and_keeps_the_samples(either):
    either("""
        wait_for_myself()
        sampler.stop()
        sampler.stop()
        kept = sampler.sums()
        time.sleep(0.02)
        assert samples() and sampler.sums() == kept and sys.getswitchinterval() == 0.005
        assert sys.platform != "linux" or len(os.listdir("/proc/self/task")) == 1
    """)


def test_a_fork_gives_no_warning_and_both_sides_are_sampled(either):
    either("""
        import warnings
        warnings.simplefilter("always")

        for _ in range(3):
            wait_for_myself()
            if os.fork() == 0:
                assert sys.getswitchinterval() == 0.005
                sampler.stop()
                sampler = start_sampler(notes.append)
                wait_for_myself()
                sys.exit()
            assert os.wait()[1] == 0
        wait_for_myself()
    """)


def test_exec_works(either):
    either("""
        wait_for_myself()
        os.execv(sys.executable, [sys.executable, "-c", "print('done')"])
    """)


def test_the_sampler_takes_no_signal(either):
    either("""
        import signal

        wait_for_myself()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)  # this would end the process if any thread took it
        wait_for_myself()
        assert signal.sigwait([signal.SIGTERM]) == signal.SIGTERM
    """)


def test_a_native_sleep_is_not_interrupted(either):
    either("""
        import ctypes
        assert ctypes.CDLL(None).usleep(50_000) == 0
    """)


def test_a_tracer_goes_on_working(either):
    either("""
        def traced():
            sample = wait_for(lambda sample: "traced" in names(sample))
            return sample.frames[1]

        def trace(frame, event, argument):
            if frame.f_code is traced.__code__:
                events.append(event)
                return trace

        events = []
        sys.settrace(trace)
        frame = traced()
        assert events == ["call", "line", "line", "return"] and sys.gettrace() is trace
        assert frame.line == frame.first_line + 1
    """)


def test_mocks_are_not_called(either):
    either("""
        from unittest import mock
        sampler.save_to(b"sums", "")
        names = "time.monotonic time.perf_counter_ns os.open os.write builtins.open sys._current_frames json.dumps"
        patches = [mock.patch(name) for name in names.split()]
        mocks = [patch.start() for patch in patches]
        while not os.path.exists("sums"):
            time.sleep(0.002)
        mock.patch.stopall()
        assert not any(each.called for each in mocks)
    """)


def test_greenlets_are_sampled_under_gevent(either):
    pytest.importorskip("gevent")
    either(
        """
        import gevent

        def work():
            while not any("work" in names(sample) for sample in samples()):
                sum(range(100_000))
                gevent.sleep(0)

        gevent.joinall([gevent.spawn(work) for _ in range(3)], timeout=60, raise_error=True)[2]
        sampler.stop()
        """,
        before="from gevent import monkey; monkey.patch_all()",
    )


def test_the_native_sampler_shares_no_descriptor(native):
    native("""
        lane = in_bucket(in_thread(threading.Event().wait), 7)
        wait_for(is_waiting, bucket=7)
        assert len(os.listdir("/proc/self/fd")) == 4  # the standard three, and the listing's own
        os.closerange(3, 1000)
        lane = in_bucket(in_thread(threading.Event().wait), 8)
        wait_for(is_waiting, bucket=8)
    """)


def test_hundreds_of_idle_threads_are_all_seen(native):
    native("""
        lanes = [in_bucket(in_thread(threading.Event().wait), bucket) for bucket in range(10, 310)]
        until(lambda: read_sums(sampler.sums()).keys() >= set(range(10, 310)))
    """)


def test_no_finalizer_runs_on_the_samplers_thread(either):
    either("""
        import gc
        gc.set_threshold(1)
        threads = set()
        class Leaves:
            def __del__(self):
                threads.add(threading.get_ident())
        def garbage():
            local, cycle = Leaves(), Leaves()
            cycle.itself = cycle
            time.sleep(0.0002)
        gc.callbacks.append(lambda *_: threads.add(threading.get_ident()))
        for _ in range(2000):
            garbage()
        wait_for(lambda sample: "garbage" in names(sample))
        sampler.stop()
        assert (threads, gc.get_threshold()[0]) == ({threading.get_ident()}, 1)
    """)


@pytest.mark.slow
def test_threads_code_and_processes_come_and_go(native):
    """This is the one to run under AddressSanitizer. The program also exits with all of it under way."""
    native("""
        import itertools, warnings
        warnings.simplefilter("ignore")  # about forking beside the program's own threads
        numbers = itertools.count()

        def run_new_code():
            number = next(numbers)
            source = "\\n" * (number % 50) + f"def f{number}(n): return f{number}(n - 1) if n else sum(range(3000))"
            exec(compile(source, f"f{number}", "exec"), scope := {})
            list(scope[f"f{number}"](depth) for depth in (3, 250))
            scope.clear()

        def churn():
            while True:
                try:
                    in_thread(run_new_code).join()
                except RuntimeError:  # Python is shutting down
                    return

        def count_new_frames():
            for frame in {frame for sample in samples() for frame in sample.frames}:
                if frame.file[0] == "f" and frame.function != "<module>":
                    assert frame.function == frame.file and frame.line == int(frame.file[1:]) % 50 + 1, frame
                    seen.add(frame.file)
            return len(seen)

        seen = set()
        for _ in range(3):
            in_thread(churn)
        for step in range(1, 11):
            until(lambda: count_new_frames() > 20 * step)
            if os.fork() == 0:
                os._exit(0)
            assert os.wait()[1] == 0
    """)


def test_the_fallback_says_why_it_is_in_use(fallback):
    fallback("""
        wait_for_myself()
        assert len(notes) == 1 and "PIPEINSTR_PURE_PYTHON is on; unset it" in notes[0]
    """)


def test_the_fallback_sees_code_that_never_releases_the_gil(fallback):
    fallback("""
        def spin():
            while not any("spin" in names(sample) for sample in samples()):
                assert len(notes) == 1

        in_thread(spin).join()
    """)


def test_the_fallback_gives_up_when_threads_compete(fallback):
    fallback("""
        def spin():
            while len(notes) < 2:
                pass

        in_thread(spin)
        spin()
        assert "compete for the GIL" in notes[1] and sys.getswitchinterval() == 0.005
    """)


def test_the_fallback_leaves_the_programs_switch_interval_alone(fallback):
    fallback("""
        sys.setswitchinterval(0.5)
        until(lambda: len(notes) == 2)
        sampler.stop()
        assert "its own switch interval" in notes[1] and sys.getswitchinterval() == 0.5
    """)


@needs_native
def test_without_the_extension_the_fallback_serves(script):
    hide = "import sys; sys.modules['pipeinstr.sampling._sampler'] = None"
    result = script(hide, START, "wait_for_myself(); print(sampler.method, *notes)", PIPEINSTR_PURE_PYTHON="")
    assert result.stdout.startswith("thread ") and "install a C compiler" in result.stdout


@needs_native
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the filter has this processor's number for the call")
@pytest.mark.parametrize(
    ("action", "method"),
    [("7fff0000", "native"), ("50001", "thread"), ("80000000", "thread"), ("30000", "thread")],
    ids=["allowed", "refused", "killed", "trapped"],
)
def test_a_seccomp_filter_is_survived(script, action, method):
    source = "wait_for_myself(); print(sampler.method, *notes)"
    result = script(SECCOMP, START, source, ACTION=action, PIPEINSTR_PURE_PYTHON="")
    assert result.stdout.split()[0] == method and ("seccomp" in result.stdout) == (method == "thread")


@pytest.mark.skipif(not importlib.util.find_spec("_testcapi"), reason="this Python has no test module")
def test_a_subinterpreter_has_no_sampler(either):
    either("""
        import _testcapi

        inside = "from pipeinstr.sampling.start import start_sampler; assert start_sampler(print) is None"
        assert _testcapi.run_in_subinterp(inside) == 0
        wait_for_myself()
    """)
