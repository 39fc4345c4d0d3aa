"""`pipeinstr serve`, also as a real Prometheus sees it."""

import json
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import threading
from bisect import bisect_left
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import pytest
from metrics_text import Metrics, get
from support import PIPELINE, ROOT, Rig, free_port, started, wait_until, write_script

import pipeinstr
from pipeinstr import cli
from pipeinstr.export.figures import BOUNDS_NS
from pipeinstr.export.server import ServedLaunch, Server

PAGE = (ROOT / "docs" / "metrics.md").read_text("utf-8")
# For each line that it reads, a new worker makes that many calls and ends.
SERVICE = """
import os
for line in open("orders"):
    if not os.fork():
        for _ in range(int(line)):
            predict()
        os._exit(0)
    os.wait()
    print("done", flush=True)
"""


@contextmanager
def serving(path):
    with Server(ServedLaunch(path), "127.0.0.1", 0) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()


def files_in(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.mark.slow
def test_it_follows_a_launch_from_before_its_start_to_after_its_end(tmp_path):
    program, out = write_script(tmp_path / "service.py", PIPELINE, SERVICE), tmp_path / "out"
    os.mkfifo(tmp_path / "orders")
    with serving(out) as port:
        assert Metrics(get(port, "/metrics").text) == {}
        assert "Nothing is recorded yet" in get(port, "/").text
        assert not out.exists()
        with started(program, cwd=tmp_path, INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR=out) as service:
            with open(tmp_path / "orders", "w") as orders:
                earlier = Metrics()
                for batch in range(1, 5):  # enough workers for the oldest to be summed into one
                    for _ in range(20):
                        print(2, file=orders, flush=True)
                        service.stdout.readline()
                    metrics = Metrics(get(port, "/metrics").text)
                    assert metrics["iteration_seconds_count", "predict"] == 40 * batch
                    assert metrics.fallen_since(earlier) == {}
                    earlier = metrics
                assert list(out.glob(".live/*/ended*.json"))
                page = get(port, "/").text
                assert "predict" in page and "no longer recording" not in page
            assert service.wait(60) == 0
        assert "The program is no longer recording" in get(port, "/").text
        last = Metrics(get(port, "/metrics").text)
        assert last.counters() == earlier.counters()
        assert (earlier["processes",] > 0, last["processes",]) == (True, 0)


def test_it_serves_two_paths_and_writes_nothing(bm, tmp_path):
    bm.op("<script>alert(1)</script>", 1, bm.op("net", 5))()
    bm.report().save(tmp_path)
    before = files_in(tmp_path)
    with serving(tmp_path) as port:
        page, metrics = get(port, "/"), get(port, "/metrics?a=1")
        assert page.status == 200 and 'http-equiv="refresh" content="10"' in page.text
        assert "&lt;script&gt;alert" in page.text
        assert "<script>alert" not in page.text
        assert metrics.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        assert (get(port, "/metrics", "HEAD").status, get(port, "/", "POST").status) == (200, 501)
        for path in ("/run.json", "/report.html", "/../run.json", "/metrics/", "/.live/"):
            assert get(port, path).status == 404
    assert files_in(tmp_path) == before


def test_a_bad_file_fails_the_scrape_and_loses_nothing(bm, tmp_path):
    bm.op("predict", 1)()
    bm.report().save(tmp_path)
    saved = (tmp_path / "run.json").read_text()
    with serving(tmp_path / "run.json") as port:
        first = get(port, "/metrics").text
        (tmp_path / "run.json").write_text(saved[:100])
        failed = get(port, "/metrics")
        assert (failed.status, "run.json" in failed.text) == (500, True)
        (tmp_path / "run.json").write_text(saved)
        assert get(port, "/metrics").text == first


def test_the_command_listens_on_loopback_and_ends_on_sigterm(tmp_path):
    with started("-m", "pipeinstr", "serve", tmp_path, "--port", 0) as server:
        assert "nothing is recorded" in server.stderr.readline()
        port = re.search(r"serving http://127\.0\.0\.1:(\d+)/", server.stderr.readline())[1]
        assert get(int(port), "/metrics").status == 200
        server.send_signal(signal.SIGTERM)
        assert (server.wait(60), server.stderr.read()) == (0, "")


@pytest.mark.parametrize(("host", "warns"), [("0.0.0.0", True), ("192.0.2.1", True), ("127.0.0.2", False)])
def test_it_warns_beyond_loopback(host, warns, tmp_path, monkeypatch, capfd):
    for method in ("server_bind", "server_activate", "serve_forever"):  # so nothing is bound
        monkeypatch.setattr(Server, method, lambda self: None)
    assert cli.main(["serve", str(tmp_path), "--host", host]) == 0
    printed = capfd.readouterr().err
    assert f"http://{host}:9464/metrics" in printed
    assert ("open to other hosts" in printed) == warns


def test_bad_usage(tmp_path, capfd):
    (tmp_path / "notes.txt").write_text("not a run")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            ([tmp_path, "--port", taken.getsockname()[1]], "cannot listen on 127.0.0.1 port"),
            ([tmp_path, "--port", 70_000], "from 0 to 65535"),
            ([tmp_path / "notes.txt"], "notes.txt"),
        ]:
            assert cli.main(["serve", *map(str, arguments)]) == 2
            (line,) = capfd.readouterr().err.splitlines()
            assert cause in line


@contextmanager
def prometheus(folder, ports):
    """A function that asks a Prometheus, which has the docs' configuration with these targets and a short interval."""
    config = re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1]
    config = re.sub(r"targets: .*", f"targets: {json.dumps([f'127.0.0.1:{port}' for port in ports])}", config)
    # A scrape times out after one interval, so a shorter one would fail on a busy machine.
    (folder / "prometheus.yml").write_text(config.replace("scrape_interval: 15s", "scrape_interval: 2s"))
    port = free_port()

    def ask(query):
        with suppress(ConnectionError):
            if (reply := get(port, f"/api/v1/query?{urlencode({'query': query})}")).status != 503:
                rows = json.loads(reply.text)["data"]["result"]
                return {tuple(row["metric"].values()): float(row["value"][1]) for row in rows}
        return {}

    command = ["prometheus", "--config.file=prometheus.yml", f"--web.listen-address=127.0.0.1:{port}"]
    command.append("--storage.tsdb.path=data")  # Debian's default is shared by all runs
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield ask
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.subprocess
@pytest.mark.skipif(not shutil.which("prometheus"), reason="needs Debian's prometheus package")
def test_prometheus_watches_two_hosts_as_one_with_the_queries_in_the_docs(tmp_path):
    hosts, draw = {tmp_path / "a": Rig(), tmp_path / "b": Rig()}, random.Random(0)

    def serve_requests():
        """The same requests each time, so that what came between two scrapes is like the whole."""
        draw.seed(0)
        for slowness, (folder, bm) in enumerate(hosts.items(), 1):
            for number in range(200):
                net = bm.op("net", slowness * draw.lognormvariate(3, 0.6), stage="inference")
                with suppress(ZeroDivisionError):
                    bm.op("predict", 1, bm.op("pre", 4), net, lambda number=number: 1 / (number % 20))()
            bm.report().save(folder)

    with serving(tmp_path / "a") as a, serving(tmp_path / "b") as b, prometheus(tmp_path, [a, b]) as ask:
        for total in (400, 800):
            serve_requests()
            wait_until(lambda total=total: ask("sum(pipeinstr_iteration_seconds_count)") == {(): total})
        (stages,) = map(ask, re.findall(r"```promql\n(.*?)```", PAGE, re.DOTALL))
        over_all = "histogram_quantile({}, sum by (le) (pipeinstr_iteration_seconds_bucket))"
        quantiles = {percent: ask(over_all.format(percent / 100))[()] for percent in (50, 90, 99)}

    whole, _, net = pipeinstr.merge(bm.report() for bm in hosts.values()).operations()
    for percent, seconds in quantiles.items():
        reported = whole[f"p{percent}_ms"] * 1e6
        above = bisect_left(BOUNDS_NS, reported)
        assert abs(seconds * 1e9 - reported) <= BOUNDS_NS[above] - BOUNDS_NS[above - 1]
    # `rate` extrapolates each host's series by its own scrape times, so this is only near.
    assert stages["predict", "inference"] == pytest.approx(net["total_ms"] / whole["total_ms"], abs=0.08)
