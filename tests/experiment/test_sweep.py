import os
import re
import signal

import pytest
from requests_rig import serve
from support import FAKE_TIME, Rig, read_csv, run_python, started, table_rows, wait_until, write_script

from pipeinstr.analysis.compare.settings import Setting, Sweep

pytestmark = pytest.mark.subprocess
PROGRAM = """
import os, sys
benchmark._recorder.clock = time.perf_counter_ns  # it was started before the clock was faked
batch = sys.argv[1]
print(batch, os.environ["BATCH"], sys.argv[2:], file=open("calls.txt", "a"), flush=True)
if batch == "hang": time.sleep(60)
if batch == "idle": sys.exit()
ms = {1: 10, 2: 12, 4: 16, 5: 116}[int(batch)]
net = benchmark.timeit_with_options("net", stage="inference")(lambda: work(ms))
for _ in range(100):
    with benchmark.span("predict", items=int(batch)): net()
"""


@pytest.fixture
def sweep(tmp_path):
    write_script(tmp_path / "program.py", FAKE_TIME, PROGRAM)
    return lambda *arguments, code=0: run_python(
        "-m", "pipeinstr", "sweep", "-o", "out", *arguments, cwd=tmp_path, code=code
    )


def test_a_sweep(sweep, tmp_path):
    done = sweep(
        "-p", "BATCH=1,4,5", "-p", "X=$(id);<b>", "--repeat", 2, "--max-latency", 12, "program.py", "{BATCH}", "{X}{Y}"
    )
    assert (tmp_path / "calls.txt").read_text().splitlines() == [f"{n} {n} ['$(id);<b>{{Y}}']" for n in (1, 4, 5)] * 2
    rows = read_csv(tmp_path / "out/sweep.csv")
    assert [(row["BATCH"], row["status"], float(row["p99_ms"])) for row in rows] == [
        ("1", "ok", 10),
        ("4", "ok", 16),
        ("5", "ok", 116),
    ]
    assert [float(rows[1][column]) for column in ("launches", "inference_ms", "throughput")] == [2, 16, 250]
    assert float(rows[0]["peak_memory_mb"]) > 5
    assert [row[1] for row in table_rows(done.stdout, "Sweep")] == ["best", "over limit", "over limit"]
    assert "Fastest with p99 within 12 ms: BATCH=1 " in done.stdout
    assert "6 of 6, 0:0" in done.stderr
    page = (tmp_path / "out/sweep.html").read_text()
    links = re.findall(r'<a href="([^"]*)"', page)
    assert (links, ";<b>" in page) == ([f"setting-{n}/launch-2/report.html" for n in (1, 2, 3)], False)
    assert all((tmp_path / "out" / link).exists() for link in links)


@pytest.mark.slow
def test_failures_are_rows(sweep, tmp_path):
    done = sweep("-p", "BATCH=many,hang,idle,2", "--timeout", 4, "--max-latency", 1, "program.py", "{BATCH}")
    statuses = [row["status"] for row in read_csv(tmp_path / "out/sweep.csv")]
    assert statuses[0].startswith("exit code 1: ValueError: invalid literal")
    assert [status.partition(":")[0] for status in statuses[1:]] == ["timeout", "nothing measured", "ok"]
    assert "The closest is BATCH=2" in done.stdout
    assert 'href="setting-1/launch-1/output.log"' in (tmp_path / "out/sweep.html").read_text()
    sweep("-p", "BATCH=idle", "program.py", "{BATCH}", code=1)


@pytest.mark.slow
def test_a_killed_launch_does_not_pass_for_a_later_one(sweep, tmp_path):
    killed = """
    import glob, os, time
    from pipeinstr import benchmark
    benchmark.timeit_with_options("net", stage="inference")(time.sleep)(0.001)
    while not any('"net"' in open(name).read() for name in glob.glob("out/*/*/.live/*/*.jsonl")):
        time.sleep(0.05)
    os.kill(os.getpid(), 9)
    """
    write_script(tmp_path / "killed.py", killed)
    assert "killed: signal 9" in sweep("-p", "BATCH=1", "--timeout", 30, "killed.py", code=1).stdout
    assert "nothing measured" in sweep("-p", "BATCH=idle", "program.py", "{BATCH}", code=1).stdout


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP])
def test_ctrl_c_loses_nothing_and_names_no_winner(sweep, tmp_path, ending):
    if signal.getsignal(ending) == signal.SIG_IGN and ending == signal.SIGHUP:
        pytest.skip("under nohup, the sweep ignores it too")
    page = tmp_path / "pipeinstr-out/sweep.html"
    with started("-m", "pipeinstr", "sweep", "-p", "BATCH=1,hang,2", "program.py", "{BATCH}", cwd=tmp_path) as process:
        wait_until(lambda: (tmp_path / "calls.txt").exists() and "hang" in (tmp_path / "calls.txt").read_text())
        assert "has run 1 of 3 settings. Either it is still running" in page.read_text()
        os.killpg(process.pid, ending)
        printed = process.stdout.read()
        assert process.wait() == 130
    assert printed.startswith("The sweep was interrupted after 1 of 3 settings.")
    assert ("Fastest" in printed, "best" in printed) == (False, False)
    assert "<h1>Sweep interrupted</h1>" in page.read_text()
    assert [row["status"] for row in read_csv(tmp_path / "pipeinstr-out/sweep.csv")] == ["ok", "not run", "not run"]


@pytest.mark.parametrize(
    "arguments",
    [[], ["-p", "BATCH"], ["-p", "status=1"], ["-p", "A=1", "-p", "A=2"], ["-p", "INFER_BENCHMARK_ITERS=x"]],
)
def test_mistakes_are_refused_first(sweep, tmp_path, arguments):
    assert len(sweep(*arguments, "program.py", code=2).stderr.splitlines()) == 1
    assert not (tmp_path / "out").exists()


SERVICE = """
import asyncio, os
benchmark._recorder.clock = time.perf_counter_ns
import fastapi, httpx
app = fastapi.FastAPI()
@app.get("/")
async def handler(): work(30 if os.environ["AT_ONCE"] == "1" else 20)
async def main(client):
    for _ in range(4):
        await asyncio.gather(*(client.get("http://127.0.0.1/") for _ in range(int(os.environ["AT_ONCE"]))))
asyncio.run(main(httpx.AsyncClient(transport=httpx.ASGITransport(app))))
"""


@pytest.mark.slow
def test_a_saturated_setting_is_not_recommended_for_its_latency(sweep, tmp_path):
    pytest.importorskip("fastapi")
    write_script(tmp_path / "service.py", FAKE_TIME, SERVICE)
    done = sweep("-p", "AT_ONCE=1,8", "--max-latency", 50, "service.py")
    assert [row[1] for row in table_rows(done.stdout, "Sweep")] == ["best", "saturated"]
    assert "Fastest with p99 within 50 ms: AT_ONCE=1 " in done.stdout


def test_a_server_at_moderate_load_is_judged_by_its_clients_p99():
    settings = []
    for waits_ms in ([0, 0, 0, 10, 45], [300, 400, 500, 600, 700]):
        bm, setting = Rig(), Setting({})
        for wait_ms in waits_ms * 20:
            serve(bm, 20, wait_ms=wait_ms)
        setting.add_launch(bm.report()._overview.pipelines[0])
        settings.append(setting)
    moderate, full = settings
    assert (moderate.is_saturated, full.is_saturated) == (False, True)
    assert moderate.p99_ms == pytest.approx(65, rel=0.01)
    assert [Sweep(settings, max_latency_ms=limit).winner for limit in (200, 50)] == [moderate, None]
