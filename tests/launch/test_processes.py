"""One launch gives one exact report, however its processes start and end."""

import os
import re
import signal
import tempfile
from pathlib import Path

import pytest
from support import PIPELINE, paths_of, run_python, started, table_rows, torchrun, wait_until, write_script

import pipeinstr

WORKERS = {
    "with Pool": "with context.Pool(2) as pool: pool.map(predict, range(40))",
    "closed Pool": "p = context.Pool(2, maxtasksperchild=3); p.map(predict, range(40)); p.close(); p.join()",
    "executor": "with ProcessPoolExecutor(2, context) as pool: list(pool.map(predict, range(40)))",
    "never joined": "for _ in range(2): context.Process(target=slowly).start()",
}
HELPERS = """
import multiprocessing, os, sys
from concurrent.futures import ProcessPoolExecutor
def slowly():
    time.sleep(0.3)
    for _ in range(20): predict()
"""


@pytest.fixture
def places():
    """Variables for a launch whose temporary files must all be gone at its end."""
    # Not in tmp_path, whose name may be too long for the Unix sockets that multiprocessing makes there.
    with tempfile.TemporaryDirectory() as folder:
        yield {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_REPORT": "full", "TMPDIR": folder}
        assert not list(Path(folder).glob("pipeinstr*"))


def iters_printed(done):
    assert "warning:" not in done.stderr
    return [int(n.replace(",", "")) for n in re.findall(r"Summary Data  \(predict: Iters ([\d,]+),", done.stderr)]


def calls_in(folder):
    return paths_of(pipeinstr.load(folder), "calls")


@pytest.mark.parametrize(
    "method", ["fork", *(pytest.param(m, marks=pytest.mark.slow) for m in ("spawn", "forkserver"))]
)
@pytest.mark.parametrize("workers", WORKERS)
@pytest.mark.parametrize("folder", ["", "out"])
def test_multiprocessing(script, tmp_path, places, method, workers, folder):
    main = f"""
        if __name__ == "__main__":
            predict()
            context = multiprocessing.get_context({method!r})
            {WORKERS[workers]}
        """
    done = script(PIPELINE, HELPERS, main, INFER_BENCHMARK_OUTPUT_DIR=folder, **places)
    assert iters_printed(done) == [41]
    assert table_rows(done.stderr, "Summary Data")[1][:2] == ["Inference", 5]
    assert sum(row[1] for row in table_rows(done.stderr, "Processes")) == 41
    if folder:
        assert set(calls_in(tmp_path / "out").values()) == {41}
        assert not (tmp_path / "out/.live").exists()


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.both_recorders
def test_a_parent_that_never_imports_pipeinstr(script, tmp_path, places, method):
    write_script(tmp_path / "model.py", PIPELINE)
    program = f"""
        import multiprocessing
        def job(_):
            import model
            model.predict()
        if __name__ == "__main__":
            for _ in range(2):
                with multiprocessing.get_context({method!r}).Pool(2) as pool:
                    pool.map(job, range(10))
        """
    assert iters_printed(script(program, **places)) == [20]


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.slow
def test_dataloader_workers(script, places, persistent):
    pytest.importorskip("torch")
    program = f"""
        import torch
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 12
            def __getitem__(self, index): return predict() or index
        loader = torch.utils.data.DataLoader(Data(), 3, num_workers=2, persistent_workers={persistent})
        with benchmark.span("evaluate"):
            for epoch in range(3): list(loader)
        """
    assert iters_printed(script(PIPELINE, program, **places)) == [36]


@pytest.mark.both_recorders
def test_a_fork_inside_a_call_with_busy_threads(script, tmp_path, places):
    program = """
        import os, threading
        def busy():
            for _ in range(20_000): other()
        other = benchmark.timeit_with_options("other")(lambda: None)
        @benchmark.timeit
        def split():
            pre()
            return os.fork()
        predict()
        thread = threading.Thread(target=busy)
        thread.start()
        for _ in range(20):
            if not (child := split()):
                predict()
                os._exit(0)
            os.waitpid(child, 0)
        thread.join()
        """
    script(PIPELINE, program, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    calls = calls_in(tmp_path / "out")
    assert [calls[path] for path in ("predict", "split", "split > pre", "other")] == [21, 20, 20, 20_000]


def test_a_forked_child_that_exits_normally_is_silent(script, places):
    assert iters_printed(script(PIPELINE, "import os\nif os.fork(): os.wait()\npredict()", **places)) == [2]


def test_a_child_that_outlives_its_parent_reports(script, places):
    program = "import os\nparent = os.getpid()\nif not os.fork():\n while os.getppid() == parent: pass\n predict()"
    assert iters_printed(script(PIPELINE, program, **places)) == [1]


def test_a_helper_that_outlives_its_parent_and_times_nothing_leaves_the_report_alone(script, tmp_path):
    helper = """
import sys, pipeinstr.model.run
pipeinstr.model.run._WORTH_A_REPORT = 0  # as if it had been sampled for long
print(flush=True)
sys.stdin.read()
import time
from pipeinstr.launch.identity import is_alive
while is_alive(pipeinstr.benchmark._reporter.store.launch.id): time.sleep(0.01)
"""
    program = f"""
import subprocess, sys, pipeinstr
pipeinstr.benchmark.timeit_with_options("net", stage="inference")(lambda: 0)()
helper = subprocess.Popen([sys.executable, "-c", {helper!r}], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
helper.stdout.readline()
"""
    done = script(program, INFER_BENCHMARK="auto", INFER_BENCHMARK_OUTPUT_DIR="out")
    assert list(paths_of(pipeinstr.load(tmp_path / "out"))) == ["net"]
    assert "No model call" not in done.stderr


@pytest.mark.both_recorders
def test_stop_warmup_reaches_the_workers(script, places):
    program = """
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(predict, range(30))
            benchmark.stop_warmup()
            print(len(benchmark.report().operations()))
            pool.map(predict, range(1))
            benchmark.collect()
        """
    done = script(PIPELINE, HELPERS, program, **places)
    assert (done.stdout, iters_printed(done)) == ("0\n", [1])


@pytest.mark.slow
def test_workers_that_come_and_go_take_bounded_room(script, tmp_path, places):
    program = """
        for _ in range(200):
            if not (child := os.fork()):
                predict()
                os._exit(0)
            os.waitpid(child, 0)
        names = os.listdir(f"out/.live/{os.listdir('out/.live')[0]}")
        print(len({name.removesuffix(".rows").removesuffix(".jsonl") for name in names}))
        """
    done = script(PIPELINE, HELPERS, program, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    assert iters_printed(done) == [200]
    assert int(done.stdout) < 70


@pytest.mark.both_recorders
@pytest.mark.slow
def test_a_busy_workers_journal_stays_small(script, tmp_path, places):
    program = """
        import glob
        if not os.fork():
            for _ in range(30_000): predict()
            os._exit(0)
        os.wait()
        print(sum(map(os.path.getsize, glob.glob("out/.live/*/*"))))
        """
    done = script(PIPELINE, HELPERS, program, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    assert iters_printed(done) == [30_000]
    assert int(done.stdout) < 1_500_000


@pytest.mark.parametrize("sign", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("then", ["time.sleep(1)", "pass"])
@pytest.mark.slow
def test_a_killed_process_has_written_its_calls(script, tmp_path, places, sign, then):
    script(PIPELINE, "predict()", INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    program = write_script(tmp_path / "server.py", PIPELINE, f"for _ in range(7): predict()\nwhile True: {then}")
    with started(program, cwd=tmp_path, INFER_BENCHMARK_OUTPUT_DIR="out", **places) as server:
        wait_until(lambda: calls_in(tmp_path / "out")["predict"] == 7, seconds=20)
        server.send_signal(sign)
        assert server.wait() == -sign
    with next(tmp_path.glob("out/.live/*/*.jsonl")).open("a") as journal:
        journal.write('{"changes":[["measu')
    assert "Iters 7," in run_python("-m", "pipeinstr", "report", tmp_path / "out", **places).stdout
    script(PIPELINE, "predict(); predict()", INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    assert calls_in(tmp_path / "out")["predict"] == 2
    assert not (tmp_path / "out/.live").exists()


@pytest.mark.both_recorders
def test_a_long_call_is_written_as_the_calls_inside_it_end(script, tmp_path, places):
    program = "with benchmark.span('job'): work(2000); net(); os.kill(os.getpid(), 9)"
    script(PIPELINE, HELPERS, program, code=-9, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    report = pipeinstr.load(tmp_path / "out")
    assert paths_of(report, "calls", "mean_ms") == {"job": (1, 2005), "job > net": (1, 5)}
    assert any("They are whole up to" in note for note in report.notes)


@pytest.mark.both_recorders
def test_a_long_call_that_has_ended_is_no_longer_taken_for_running(script, tmp_path, places):
    program = "with benchmark.span('job'): work(2000); net(); net()\nos.kill(os.getpid(), 9)"
    script(PIPELINE, HELPERS, program, code=-9, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    report = pipeinstr.load(tmp_path / "out")
    assert paths_of(report, "calls", "mean_ms") == {"job": (1, 2010), "job > net": (2, 5)}
    assert not any("running" in note or "whole up to" in note for note in report.notes)


def test_a_process_that_is_killed_in_its_first_call_says_so(script, tmp_path, places):
    program = "with benchmark.span('job'): net(); os.kill(os.getpid(), 9)"
    script(PIPELINE, HELPERS, program, code=-9, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    printed = " ".join(str(pipeinstr.load(tmp_path / "out")).split())
    assert "calls are missing" in printed
    assert "with timed calls still running, and 1 of them is left out" in printed


def test_an_unwritable_folder_loses_nothing(script, tmp_path, places):
    (tmp_path / "out").write_text("a file")
    program = "with multiprocessing.get_context('fork').Pool(2) as pool: pool.map(predict, range(40))"
    done = script(PIPELINE, HELPERS, program, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    assert done.stderr.count("warning:") == 1
    assert "Iters 40," in done.stderr


def test_a_full_disk_is_one_warning(script, places):
    program = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        for _ in range(3): predict(); benchmark.collect()
        """
    done = script(PIPELINE, program, INFER_BENCHMARK_OUTPUT_DIR="out", PYTHONDONTWRITEBYTECODE=1, **places)
    assert done.stderr.count("warning:") == 1
    assert "Iters 3," in done.stderr


def test_signal_handlers_and_threads_are_left_alone(script, places):
    look = "import signal, threading; print([signal.getsignal(s) for s in (1, 15)], threading.active_count())"
    assert script(PIPELINE, "predict()", look, INFER_BENCHMARK_OUTPUT_DIR="out", **places).stdout == script(look).stdout


@pytest.mark.parametrize("folder", ["", "out"])
@pytest.mark.parametrize("last", [0, 1])
@pytest.mark.slow
def test_torchrun(tmp_path, places, folder, last):
    pytest.importorskip("torch")
    program = f"""
        import os
        rank = int(os.environ["RANK"])
        time.sleep(rank == {last})
        for _ in range(3 + rank):
            with benchmark.span("predict"): net(); work(5 * rank)
        """
    write_script(tmp_path / "ranks.py", PIPELINE, program)
    done = torchrun("ranks.py", cwd=tmp_path, INFER_BENCHMARK_OUTPUT_DIR=folder, **places)
    assert iters_printed(done) == [7]
    assert [row[:2] + row[-3:-1] for row in table_rows(done.stderr, "Processes")] == [
        ["rank 0", 3, 5, 0.5],
        ["rank 1", 4, 10, 2],
    ]
    assert "Straggler: rank 1 takes 2.0 times" in done.stderr


@pytest.mark.slow
def test_torchrun_with_a_rank_that_fails(tmp_path, places):
    pytest.importorskip("torch")
    program = """
        import os
        predict()
        open(os.environ["RANK"], "w").close()
        while os.environ["RANK"] == "1" or not os.path.exists("1"): time.sleep(0.1)
        raise RuntimeError
        """
    write_script(tmp_path / "ranks.py", PIPELINE, program)
    assert iters_printed(torchrun("ranks.py", cwd=tmp_path, code=1, **places)) == [2]


@pytest.mark.slow
def test_hosts_with_no_shared_disk(tmp_path, places):
    pytest.importorskip("torch")
    program = """
        import os
        os.environ["INFER_BENCHMARK_OUTPUT_DIR"] = "host" + os.environ["RANK"]
        del os.environ["TORCHELASTIC_RUN_ID"]
        """
    gather = """
        import torch.distributed as dist
        dist.init_process_group("gloo")
        predict()
        report = benchmark.report_all_ranks()
        os.write(1, f"{dist.get_rank()} {report and report.operations()[0]['calls']}\\n".encode())
        dist.destroy_process_group()
        """
    write_script(tmp_path / "ranks.py", program, PIPELINE, gather)
    assert sorted(torchrun("ranks.py", cwd=tmp_path, **places).stdout.splitlines()) == ["0 2", "1 None"]
    run_python("-m", "pipeinstr", "merge", "host0", "host1", "host0/run.json", "-o", "all", cwd=tmp_path)
    assert calls_in(tmp_path / "all")["predict"] == 2


def test_hosts_with_a_shared_folder(tmp_path, places):
    program = """
        import os
        predict()
        print(flush=True)
        while os.environ["RANK"] == "0" and not os.path.exists("go"): time.sleep(0.05)
        """
    for host in "ab":  # each has the program in a place of its own
        (tmp_path / host).mkdir()
        write_script(tmp_path / host / "job.py", PIPELINE, program)
    job = {"cwd": tmp_path, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 1, "INFER_BENCHMARK_OUTPUT_DIR": "out", **places}
    run_python("a/job.py", RANK=2, **job)  # an earlier launch of the same job
    with started("a/job.py", RANK=0, **job) as first:
        first.stdout.readline()
        run_python("b/job.py", RANK=1, **job)
        (tmp_path / "go").touch()
        assert first.wait() == os.EX_OK
    assert calls_in(tmp_path / "out")["predict"] == 2


def test_a_blocked_signal_stays_blocked(script, places):
    program = """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(0.2)
        print(signal.sigwait({signal.SIGTERM}).name)
        """
    assert script(PIPELINE, program, INFER_BENCHMARK_OUTPUT_DIR="out", **places).stdout == "SIGTERM\n"


def test_a_worker_that_closes_descriptors_and_moves_tmpdir(script, tmp_path, places):
    program = """
        os.environ["TMPDIR"] = os.getcwd()
        if not os.fork():
            predict()
            os.closerange(3, 256)
            files = [open(f"data{number}", "w") for number in range(5)]
            predict()
            os._exit(0)
        os.wait()
        """
    assert iters_printed(script(PIPELINE, HELPERS, program, **places)) == [2]
    assert {path.read_text() for path in tmp_path.glob("data*")} == {""}


@pytest.mark.parametrize(("early", "folder"), [(0, "out"), (1, "out"), (1, "")])
def test_calls_after_the_first_process_has_ended_are_added(script, tmp_path, places, early, folder):
    program = f"""
        parent, (ready, announce) = os.getpid(), os.pipe()
        if os.fork():
            predict()
            os.read(ready, 1)
        else:
            for _ in range({early}): predict()
            os.write(announce, b"!")
            while os.getppid() == parent: time.sleep(0.01)
            for _ in range(5): predict()
        """
    done = script(PIPELINE, HELPERS, program, INFER_BENCHMARK_OUTPUT_DIR=folder, **places)
    assert iters_printed(done) == [1 + early, 6 + early]


def test_a_workers_reset_drops_its_own_ended_workers(script, places):
    program = """
        def in_child(job):
            if not os.fork():
                job()
                os._exit(0)
            os.wait()
        def rank():
            for number in range(85):
                if number == 80: benchmark.reset()
                in_child(predict)
        in_child(predict)
        in_child(rank)
        """
    assert iters_printed(script(PIPELINE, HELPERS, program, **places)) == [6]


def test_a_launch_killed_at_once_displaces_the_one_before(script, tmp_path, places):
    script(PIPELINE, "predict(); predict()", INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    (tmp_path / "earlier.json").write_text((tmp_path / "out/run.json").read_text())
    script(PIPELINE, HELPERS, "predict(); os.kill(os.getpid(), 9)", code=-9, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    assert calls_in(tmp_path / "out")["predict"] == 1
    run_python("-m", "pipeinstr", "merge", "out", "earlier.json", "-o", "out", cwd=tmp_path)
    assert calls_in(tmp_path / "out")["predict"] == 3


def test_workers_on_a_full_disk_are_one_warning_and_a_note(script, places):
    program = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        for _ in range(4):
            if not os.fork():
                predict()
                os._exit(0)
            os.wait()
        predict()
        """
    done = script(PIPELINE, HELPERS, program, PYTHONDONTWRITEBYTECODE=1, **places)
    assert done.stderr.count("warning:") == 1
    assert "4 of the processes could not write" in done.stderr


@pytest.mark.both_recorders
def test_throughput_covers_calls_that_were_already_journalled(script, places):
    program = "@benchmark.timeit\ndef stream():\n yield net()\nfor _ in range(4): list(stream()); benchmark.collect()"
    printed = script(PIPELINE, program, INFER_BENCHMARK_OUTPUT_DIR="out", **places).stderr
    assert printed.count("Throughput: 200 instances/s") == 4


@pytest.mark.both_recorders
def test_sigterm_loses_no_call_that_had_ended(script, tmp_path, places):
    program = "import os\nfor _ in range(340): predict()\nos.kill(os.getpid(), 15)"
    script(PIPELINE, program, code=-15, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    report = pipeinstr.load(tmp_path / "out")
    assert (set(paths_of(report, "calls").values()), report.notes) == ({340}, [])


def test_where_rows_cannot_be_mapped_a_killed_process_says_how_far_it_got(script, tmp_path, places):
    program = """
        import multiprocessing, os, pipeinstr.launch.rows_file
        pipeinstr.launch.rows_file._is_safe_to_map = lambda device: False
        pipeinstr.launch.store._COPY_CREDIT_S = -1e9  # as if the disk were slow
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(predict, range(30))
            benchmark.reset()
            pool.map(predict, range(300))
        predict(); predict()
        os.kill(os.getpid(), 15)
        """
    script(PIPELINE, program, code=-15, INFER_BENCHMARK_OUTPUT_DIR="out", **places)
    report = pipeinstr.load(tmp_path / "out")
    assert paths_of(report, "calls")["predict"] == 301
    assert ["They are whole up to" in note for note in report.notes] == [True]


def test_unpickling_another_recorders_callable_keeps_later_workers(script, places):
    program = """
        import pickle, subprocess
        dump = "import pickle, pipeinstr, os; os.write(1, pickle.dumps(pipeinstr.Benchmark(True).timeit(abs)))"
        kept = pickle.loads(subprocess.check_output([sys.executable, "-c", dump]))
        with multiprocessing.get_context("fork").Pool(2) as pool: pool.map(predict, range(40))
        """
    assert iters_printed(script(PIPELINE, HELPERS, program, **places)) == [40]


def test_a_workers_other_threads_wait_while_one_takes_up_a_reset(script, places):
    program = """
        import threading
        recorder, (asks, ask), (answers, answer) = benchmark._recorder, os.pipe(), os.pipe()
        if not os.fork():
            predict(); predict()
            os.write(ask, b"x"); os.read(answers, 1)
            store, other, has_got_far = recorder.publisher, threading.Thread(target=predict), threading.Event()
            discard, look = recorder.discard, store.look_for_reset
            def discard_late():
                store.look_for_reset = lambda: (has_got_far.set(), look())
                other.run = lambda: (predict(), has_got_far.set())
                other.start(); has_got_far.wait()
                discard()
            recorder.discard = discard_late
            predict(); other.join()
            os._exit(0)
        os.read(asks, 1); benchmark.reset(); os.write(answer, b"x")
        os.wait()
        """
    assert iters_printed(script(PIPELINE, HELPERS, program, **places)) == [2]
