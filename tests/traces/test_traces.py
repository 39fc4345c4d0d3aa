"""INFER_BENCHMARK_TRACE, in subprocesses, since a mistake with torch.profiler kills the process."""

import json
import random
from collections import Counter

import pytest
from support import PIPELINE, ROOT, paths_of, table_rows

import pipeinstr
from pipeinstr.model.trace_nesting import nested
from pipeinstr.traces import profiling

pytest.importorskip("torch")
pytestmark = [pytest.mark.slow, pytest.mark.warm("torch")]
TRACE = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_TRACE": 1, "INFER_BENCHMARK_OUTPUT_DIR": "out"}
MODEL = """
import threading, time, torch
from pipeinstr import benchmark
torch.set_num_threads(1)
x = torch.ones(32, 32)
@benchmark.timeit_with_options('pré "x"')
def pre(): return x.sin()
@benchmark.timeit_with_options(stage="inference")
def net(): return x @ x
@benchmark.timeit
def predict(then=lambda: None): pre(); net(); then()
"""


def traces(folder):
    return {path.name.partition(".")[0]: json.loads(path.read_text()) for path in folder.glob("traces/*")}


def names(trace, category="user_annotation"):
    return [event["name"] for event in trace["traceEvents"] if event.get("cat") == category]


def extent(event):
    start = round(event["ts"] * 1000)
    return start, start + round(event["dur"] * 1000)


def crossings(events):
    """The names of the events that Perfetto would drop: each begins inside another on its thread and ends after it."""
    found, ends = [], {}
    for event in sorted((e for e in events if e["ph"] == "X"), key=lambda e: (extent(e)[0], -extent(e)[1])):
        (start, end), thread = extent(event), (event["pid"], event["tid"])
        ends[thread] = [other for other in ends.get(thread, []) if other > start]
        found += [event["name"]] * any(other < end for other in ends[thread])
        ends[thread].append(end)
    return found


@pytest.mark.parametrize("origin", [0, 4.45e12, 7.8e12])
@pytest.mark.parametrize("seed", range(10))
def test_any_events_are_made_to_nest_and_keep_their_time(seed, origin):
    rng = random.Random(seed)

    def event(category, name, start, length):
        times = {"ts": origin + start / 1000, "dur": length / 1000}
        return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": rng.randrange(2), **times}

    kinds = ["python_function", "user_annotation"]
    operators = [event("cpu_op", f"op {n}", 10_000 * n, rng.randrange(9000)) for n in range(9)]
    events = operators + [event(rng.choice(kinds), n, rng.randrange(90_000), rng.randrange(50_000)) for n in range(30)]
    after, took = nested(events), Counter()
    for piece in after:
        took[piece["name"]] += piece["dur"]
    assert crossings(events)
    assert not crossings(after)
    assert took == pytest.approx({one["name"]: one["dur"] for one in events}, abs=0.02)
    assert all(operator in after for operator in operators)


def test_frames_and_concurrent_tasks_nest_with_the_annotations(script, tmp_path):
    program = """
        import asyncio
        @benchmark.timeit
        async def task(turns):
            for _ in range(turns): await asyncio.sleep(0)
        @benchmark.timeit
        async def serve(): predict(); await asyncio.gather(task(1), task(3))
        asyncio.run(serve())
        """
    script(MODEL, program, INFER_BENCHMARK_TRACE_OPTIONS="stack,memory", **TRACE)
    trace = traces(tmp_path / "out")["serve-1"]
    assert crossings(trace["traceEvents"]) == []
    assert names(trace) == ["serve", "predict", 'pré "x"', "net", "task", "task", "task"]
    assert crossings(json.loads((tmp_path / "out/timeline.json").read_text())["traceEvents"]) == []


# The real profiler, beside a simulated device 1 that raises at any call during a capture.
ON_DEVICE = f"""
import sys; sys.path.insert(0, {str(ROOT / "tests")!r})
import torch
from simulated_device import SimulatedDevice
from support import Clock
device, kinds = SimulatedDevice(Clock(), 2), torch.profiler.ProfilerActivity
for name in "is_initialized is_current_stream_capturing current_device current_stream synchronize CUDAGraph".split():
    setattr(torch.cuda, name, getattr(device, name))
torch.cuda.Event, torch.cuda.Stream = device.Event, device.Stream
torch.cuda.is_available, torch.cuda.device_count = lambda: True, device.device_count
torch._C._cuda_hasPrimaryContext = lambda index: index in device.contexts
torch.profiler.supported_activities = torch.autograd.profiler._supported_activities = lambda: {{kinds.CPU, kinds.CUDA}}
"""


def test_the_profiler_neither_starts_nor_stops_during_a_capture(script, tmp_path):
    program = """
        device.launch(0, 1)
        graph = device.CUDAGraph()
        predict(graph.capture_begin)
        predict()
        print(torch.autograd.profiler._is_profiler_enabled)
        graph.capture_end()
        predict()
        graph.capture_begin()
        predict()
        graph.capture_end()
        print(device.contexts)
        """
    done = script(ON_DEVICE, NATIVE_EXPORT, MODEL, program, INFER_BENCHMARK_TRACE_ITERS="1,3-4", **TRACE)
    assert done.stdout.split() == ["True", "{1}"]
    assert "warning:" not in done.stderr
    assert "a graph was being captured" in " ".join(done.stderr.split())
    found = {name: names(trace).count("net") for name, trace in traces(tmp_path / "out").items()}
    assert found == {"predict-1": 1, "predict-3": 1}


def test_an_old_profiler_and_a_gpu_that_the_program_does_not_use(script, tmp_path):
    program = r"""
        inner = torch.autograd.profiler.profile
        finish = inner.__exit__
        inner.__exit__ = lambda self, *error: finish(self, *error) or self._parse_kineto_results(self.kineto_results)
        inner._parse_kineto_results = lambda *_: b"\xff".decode()
        torch._C._profiler._ExperimentalConfig = lambda config=torch._C._profiler._ExperimentalConfig: config()
        torch.cuda.device_count, torch.cuda.get_device_properties = lambda: 1, lambda _: print("initialised")
        predict()
        """
    done = script(MODEL, program, INFER_BENCHMARK_TRACE_OPTIONS="threads", **TRACE)
    assert (done.stdout, list(traces(tmp_path / "out"))) == ("", ["predict-1"])
    assert "this torch cannot trace others" in " ".join(done.stderr.split())


def test_the_chosen_iterations(script, tmp_path):
    (tmp_path / "out/traces").mkdir(parents=True)
    (tmp_path / "out/traces/earlier-1.pid1.json").write_text('{"traceName": ".earlier-1.pid1.json.1.tmp.json"}')
    options = {"INFER_BENCHMARK_TRACE_ITERS": "2,4-5", "INFER_BENCHMARK_TRACE_OPTIONS": "shapes,flops,stack,memory"}
    warm_up = "benchmark.start_warmup(); predict(); predict(); benchmark.stop_warmup()"
    # Fresh, since the first trace makes torch import more, and stacks are being recorded then.
    done = script(MODEL, warm_up, "for _ in range(7): predict()", warm=None, **TRACE, **options)
    found = traces(tmp_path / "out")
    assert sorted(found) == ["predict-2", "predict-4", "predict-5"]
    assert sorted(names(found["predict-4"])) == ["net", "predict", 'pré "x"']
    assert set(paths_of(pipeinstr.load(tmp_path / "out"), "calls").values()) == {4}
    operators = {row[0]: row for row in table_rows(done.stderr, "Top Operators")}
    assert "aten::sin" not in operators
    assert [operators["aten::mm"][at] for at in (1, 4, 5)] == [3, 0.197, "[[32, 32], [32, 32]]"]
    assert "Traced iterations of predict (2, 4, 5) are left out" in done.stderr
    assert "ui.perfetto.dev" in done.stderr
    assert done.stderr.startswith("\nOperation Info")


# Before it had an export in Python, torch had only the native one.
NATIVE_EXPORT = """
export = torch.profiler.profile.export_chrome_trace
torch.profiler.profile.export_chrome_trace = lambda self, path: export(self, path)
"""


@pytest.mark.parametrize("export", ["", NATIVE_EXPORT], ids=["python", "native"])
def test_a_frame_whose_name_was_freed_does_not_cost_the_trace(script, tmp_path, export):
    program = r"""
        def free_a_name_and_overwrite_it():
            def short_lived(): x.cos()
            short_lived.__code__ = short_lived.__code__.replace(co_name="n" * int("400"))
            short_lived()
            del short_lived
            junk.extend(map(b'\xff"\n\\'.__mul__, [104] * 2000))  # of the size that the name had
        junk = []
        predict(free_a_name_and_overwrite_it)
        """
    assert "warning" not in script(MODEL, export, program, INFER_BENCHMARK_TRACE_OPTIONS="stack,flops", **TRACE).stderr
    trace = traces(tmp_path / "out")["predict-1"]
    assert any(name.endswith(": free_a_name_and_overwrite_it") for name in names(trace, "python_function"))
    assert [event["args"]["flops"] for event in trace["traceEvents"] if event.get("name") == "aten::mm"] == [2 * 32**3]


def test_bad_bytes_from_the_native_export_are_mended(tmp_path):
    frame = b'{"ph": "X", "cat": "python_function", "name": "%s", "pid": 1}'
    frames = [frame % name for name in (b'a.py(1): \xff"\n\\', rb"C:\\b.py(2): sound")]
    (tmp_path / "trace.json").write_bytes(b'{"traceEvents": [%s]}' % b",".join(frames))
    profiling._mend_frame_names(tmp_path / "trace.json")
    trace = json.loads((tmp_path / "trace.json").read_text())
    assert names(trace, "python_function") == ['a.py(1): \ufffd"\n\\', r"C:\b.py(2): sound"]


def test_with_no_entry_point_the_inference_calls_are_traced(script, tmp_path):
    script(MODEL, "for _ in range(5): pre(); net(); benchmark.timeit(abs)(1)", **TRACE)
    assert sorted(traces(tmp_path / "out")) == ["net-1", "net-2", "net-3"]
    assert set(paths_of(pipeinstr.load(tmp_path / "out"), "calls").values()) == {2}


@pytest.mark.both_recorders
def test_a_generators_iterations(script, tmp_path):
    program = "@benchmark.timeit\ndef stream():\n for _ in range(5): net(); yield from 'ab'\nlist(stream())"
    assert "Iters 2," in script(MODEL, program, **TRACE).stderr
    assert {name: names(trace, "cpu_op").count("aten::mm") for name, trace in traces(tmp_path / "out").items()} == {
        f"stream-{number}": 1 for number in (1, 2, 3)
    }


def test_an_iteration_that_raises_and_no_folder(script, tmp_path):
    done = script(MODEL, "predict(lambda: 1 / 0)", code=1, INFER_BENCHMARK=1, INFER_BENCHMARK_TRACE=1)
    assert list(traces(tmp_path / "pipeinstr-out")) == ["predict-1"]
    assert "Only traced iterations of predict ran (1)" in done.stderr


@pytest.mark.parametrize(
    "ending",
    [
        "block = benchmark.span('open'); block.__enter__(); net()",
        "threading.Thread(target=predict, args=[lambda: inside.set() or time.sleep(99)], daemon=True).start()\n"
        "inside.wait()",
    ],
)
def test_the_program_ends_inside_the_window(script, ending):
    done = script(MODEL, "inside = threading.Event()", ending, "raise SystemExit(5)", code=5, **TRACE)
    assert "Summary Data" in done.stderr


def test_the_programs_own_profiler_keeps_its_events(script):
    program = """
        from torch.profiler import profile, schedule
        def count(profiler): print(sum(event.name == "aten::mm" for event in profiler.events()))
        def inside():
            with profile() as profiler: net()
            count(profiler)
        with profile() as profiler: predict()
        count(profiler)
        with profile(schedule=schedule(wait=1, warmup=1, active=1, repeat=1), on_trace_ready=count) as profiler:
            for _ in range(3): predict(); profiler.step()
        predict(inside)
        """
    done = script(MODEL, program, INFER_BENCHMARK_TRACE_ITERS="1-9", **TRACE)
    assert done.stdout.split() == ["1", "1", "1"]
    assert "runs a torch profiler of its own" in " ".join(done.stderr.split())


@pytest.mark.parametrize("options", ["", "threads"])
def test_a_busy_threaded_server(script, tmp_path, options):
    program = """
        def client():
            for _ in range(150): predict(); x.cos(); time.sleep(0.002)
        clients = [threading.Thread(target=client) for _ in range(8)]
        [thread.start() for thread in clients], [thread.join() for thread in clients]
        """
    variables = {"INFER_BENCHMARK_TRACE_ITERS": "1,200,400,600,800,1000", "INFER_BENCHMARK_TRACE_OPTIONS": options}
    assert "warning:" not in script(MODEL, program, **variables, **TRACE).stderr
    taken = len(traces(tmp_path / "out"))
    assert taken >= 1
    assert paths_of(pipeinstr.load(tmp_path / "out"), "calls")["predict"] == 1200 - taken


def test_threads_includes_python_and_native_workers(script, tmp_path):
    program = """
        import ctypes
        libc, together = ctypes.CDLL(None), threading.Barrier(20)
        def job(_=None): x.cos(); together.wait()
        callback = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(job)
        def fan_out():
            native, threads = [ctypes.c_void_p() for _ in range(10)], [threading.Thread(target=job) for _ in range(10)]
            [libc.pthread_create(ctypes.byref(handle), None, callback, None) for handle in native]
            [thread.start() for thread in threads], [thread.join() for thread in threads]
            [libc.pthread_join(handle, None) for handle in native]
        predict(fan_out)
        """
    script(MODEL, program, INFER_BENCHMARK_TRACE_OPTIONS="threads", **TRACE)
    events = traces(tmp_path / "out")["predict-1"]["traceEvents"]
    assert len({event["tid"] for event in events if event.get("name") == "aten::cos"}) == 20


def test_a_trace_that_cannot_be_written_is_a_warning(script, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/traces").touch()
    assert script(MODEL, "for _ in range(4): predict()", **TRACE).stderr.count("warning: could not write a trace") == 1


def test_without_torch_a_note_names_the_extra(script):
    done = script("import sys; sys.modules['torch'] = None", PIPELINE, "predict()", warm=None, **TRACE)
    assert "pipeinstr[torch]" in done.stderr
    assert "warning" not in done.stderr


def test_the_program_ends_while_another_thread_works_inside_the_window(script):
    program = """
        inside = threading.Event()
        def forever():
            inside.set()
            while True: x @ x; time.sleep(0.001)
        threading.Thread(target=predict, args=[forever], daemon=True).start()
        inside.wait()
        print("kept")
        """
    done = script(MODEL, program, code=None, **TRACE)
    # Python itself may abort a daemon thread that is inside torch at exit, with timing off too.
    assert (done.returncode in (0, -6), done.stdout) == (True, "kept\n")
    assert "A trace was lost" in done.stderr


def test_other_tasks_and_threads_are_not_taken_for_the_model(script):
    program = """
        import asyncio, warnings
        other = benchmark.timeit_with_options("other", stage="postprocessing")(lambda: x.sort())
        @benchmark.timeit_with_options(stage="inference")
        async def waits(): await asyncio.sleep(0.05); return x @ x
        @benchmark.timeit
        async def serve(): await waits(); await asyncio.to_thread(net)
        async def main():
            asyncio.get_running_loop().call_soon(other)
            warnings.warn("once")
            await serve()
        for _ in range(4): asyncio.run(main())
        """
    printed = script(MODEL, program, warm=None, **TRACE).stderr
    assert {row[0] for row in table_rows(printed, "Top Operators")} & {"aten::sort", "aten::mm"} == {"aten::mm"}
    assert "net ran on another thread" in printed
    assert printed.count("UserWarning: once") <= 2  # torch's imports, at the first trace, reset Python's memory of it


def test_a_helper_refuses_beside_a_profiler_that_is_warming_up(script):
    program = """
        import pipeinstr
        with torch.profiler.profile(schedule=torch.profiler.schedule(wait=0, warmup=1, active=1)):
            pipeinstr.generate_model_profile(torch.sin, x, "trace.json")
        """
    assert "already running" in script(MODEL, program, code=1).stderr
