"""The metrics that show an outage, and the docs' alerts on them."""

import asyncio
import contextvars
import json
import re
import shutil
import signal
import subprocess
from contextlib import suppress

import pytest
from metrics_text import Metrics
from requests_rig import serve
from support import ROOT, Rig, started, write_script

import pipeinstr
from pipeinstr.export import ledger as ledger_module
from pipeinstr.export.prometheus import run_text
from pipeinstr.export.server import ServedLaunch
from pipeinstr.instrument.sites import Options, Site
from pipeinstr.instrument.web import event_loop
from pipeinstr.instrument.web.requests import Request, current, service_of
from pipeinstr.instrument.wrappers import timed_function
from pipeinstr.model.roles import Role
from pipeinstr.model.run import merge_runs, sum_shards

ROUTE = "GET /a"


def metrics_of(bm):
    return Metrics(run_text(bm._reporter.run(totals_only=True)))


def test_a_running_request_is_in_flight_and_in_no_histogram_until_it_ends(bm):
    def while_running():
        bm.work(4500)
        metrics = metrics_of(bm)
        assert metrics["in_flight", ROUTE] == 1
        assert not any(value for key, value in metrics.items() if key[0].endswith(("_bucket", "_count")))
        assert bm.paths("calls", "total_ms", "p50_ms")[ROUTE] == (1, 4500, None)
        assert not bm.report()._overview.pipelines[0].latencies
        bm.work(4500)

    serve(bm, bm.op("generate", 0, while_running))
    metrics = metrics_of(bm)
    assert metrics["in_flight", ROUTE] == 0
    for name in ("iteration_seconds_bucket", "latency_seconds_bucket"):
        assert [metrics[name, ROUTE, le] for le in ("7.0", "10.0")] == [0, 1]


def test_a_paused_generator_is_in_no_histogram_of_the_metrics(bm):
    @bm.named("tokens")
    def tokens():
        for _ in range(2):
            bm.work(5)
            yield

    stream = tokens()
    next(stream)
    assert metrics_of(bm)["iteration_seconds_count", "tokens"] == 0
    assert metrics_of(bm)["first_item_seconds_sum", "tokens", "tokens"] == 0.005
    list(stream)
    assert metrics_of(bm)["iteration_seconds_sum", "tokens"] == 0.01


def test_a_request_that_a_reset_cuts_leaves_nothing_in_flight(bm):
    serve(bm, bm.reset)
    serve(bm, 1)
    assert metrics_of(bm)["in_flight", ROUTE] == 0


def test_a_request_that_waits_before_it_has_a_route_is_in_flight(bm):
    request = Request(service_of(bm._recorder), "GET")

    def in_flight():
        return {key[1]: value for key, value in metrics_of(bm).items() if key[0] == "in_flight" and value}

    def run():
        request.begin()
        for _ in event_loop.drive(request, asyncio.sleep(0)):
            assert in_flight() == {"(unmatched)": 1}
        request.name_route("/a", None)
        assert in_flight() == {ROUTE: 1}
        request.end()

    contextvars.Context().run(run)
    assert in_flight() == {}


def test_latency_holds_the_wait_before_the_application(bm):
    serve(bm, 20, wait_ms=4)  # within a tick of the kernel's clock
    serve(bm, 20, wait_ms=1000)
    serve(bm, 20)  # not measured, so it has the wait of the one before
    serve(bm, 20, wait_ms=0, proxy_wait_ms=100)
    metrics = metrics_of(bm)
    assert (metrics["iteration_seconds_sum", ROUTE], metrics["latency_seconds_sum", ROUTE]) == (0.08, 2.18)
    assert [metrics["latency_seconds_bucket", ROUTE, le] for le in ("0.02", "0.15", "1.0", "1.5")] == [1, 2, 2, 4]


def test_replies_count_by_status_and_are_saved_and_summed(bm, tmp_path):
    for status in (200, 429, 429, 503, 0, -7):  # 0 is a client that left before the reply
        serve(bm, 1, status=status)
    serve(bm, 1, status=0, has_raised=True)
    bm.report().save(tmp_path)
    run = merge_runs([pipeinstr.load(tmp_path)._run])
    run.shards = [sum_shards("ended", run.shards * 2)]
    replies = {key[2]: value for key, value in Metrics(run_text(run)).items() if key[0] == "replies_total"}
    assert replies == {"200": 2, "429": 4, "500": 2, "503": 2}
    assert "in_flight" not in (tmp_path / "run.json").read_text()


def test_writing_the_files_during_a_request_does_not_make_its_404_an_error(bm):
    site = Site(bm._recorder, "", Options("handler", role=Role.HANDLER))

    def answer():
        with suppress(ZeroDivisionError):
            timed_function(site, lambda: 1 / 0)()
        bm._recorder.catch_up(ends_paused=False)

    serve(bm, answer, status=404)
    assert metrics_of(bm)["operation_errors_total", ROUTE, "GET /a > handler"] == 0


def test_inner_errors_and_counters(bm):
    def handler():
        with suppress(ZeroDivisionError):
            bm.op("remote", 1, lambda: 1 / 0)()
        bm.op("llm", 1, lambda: bm.count("new tokens", 7))()
        current.get().count("found the server full")

    serve(bm, handler)
    metrics = metrics_of(bm)
    errors = {key[2]: value for key, value in metrics.items() if key[0] == "operation_errors_total"}
    assert (errors, metrics["errors_total", ROUTE]) == ({"GET /a > remote": 1, "GET /a > llm": 0}, 0)
    counted = {key[2:]: value for key, value in metrics.items() if key[0] == "counted_total"}
    assert counted == {("new tokens", "GET /a > llm"): 7}


def test_counter_names_are_bounded(bm, monkeypatch):
    monkeypatch.setattr(ledger_module, "MAX_COUNTERS", 2)
    bm.op("predict", 1, lambda: [bm.count(name) for name in "abcde"])()
    counted = {key[2]: value for key, value in metrics_of(bm).items() if key[0] == "counted_total"}
    assert counted == {"a": 1, "b": 1, "(overflow)": 3}


def test_a_finding_is_a_gauge_of_its_entry_point():
    bm = Rig()
    for _ in range(10):
        serve(bm, 20, wait_ms=500)
    assert {key: value for key, value in metrics_of(bm).items() if key[0] == "finding"} == {
        ("finding", "saturated", ROUTE): 1
    }


@pytest.mark.subprocess
def test_another_process_sees_the_first_requests_hang_and_the_service_die(tmp_path):
    program = """
    import contextvars, time
    from pipeinstr import benchmark
    from pipeinstr.instrument.web.requests import Request, service_of
    def hang():
        request = Request(service_of(benchmark._recorder), "GET")
        request.begin()
        request.name_route("/a", None)
    for _ in range(4):
        contextvars.Context().run(hang)
    print("running", flush=True)
    time.sleep(600)
    """
    served, path = ServedLaunch(tmp_path / "out"), write_script(tmp_path / "service.py", program)
    with started(path, cwd=tmp_path, INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR="out") as service:
        service.stdout.readline()
        alive = Metrics(served.metrics())
        service.send_signal(signal.SIGKILL)
        service.wait(60)
    dead = Metrics(served.metrics())
    assert (alive["processes",], alive["in_flight", ROUTE]) == (1, 4)
    assert (dead["processes",], dead.get(("in_flight", ROUTE), 0)) == (0, 0)


def _series(name, values, **labels):
    pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
    return {"series": f"pipeinstr_{name}{{{pairs}}}", "values": values}


HEALTHY = [
    _series("processes", "2x20"),
    _series("in_flight", "3x20", entry="a"),
    _series("replies_total", "0+60x20", entry="a", status="200"),
    _series("latency_seconds_count", "0+60x20", entry="a"),
    *(_series("latency_seconds_bucket", "0+60x20", entry="a", le=le) for le in ("0.1", "+Inf")),
    _series("operation_errors_total", "0x20", entry="a", path="a > b"),
    _series("operation_seconds_count", "0+60x20", entry="a", path="a > b"),
]
OUTAGES = {
    "ServiceDown": [_series("processes", "0x20", instance="b")],
    "RequestsStuck": [
        _series("in_flight", "4x20", entry="b"),
        _series("latency_seconds_count", "9x20", entry="b"),
    ],
    "SlowReplies": [
        _series("latency_seconds_bucket", "0x20", entry="b", le="1.5"),
        *(_series("latency_seconds_bucket", "0+60x20", entry="b", le=le) for le in ("2.0", "+Inf")),
    ],
    # All twenty came between two scrapes, so their series never rises.
    "RepliesFail": [_series("replies_total", "_x18 20x2", entry="a", status="429")],
    "CallsFail": [
        _series("operation_errors_total", "0+30x20", entry="a", path="a > c"),
        _series("operation_seconds_count", "0+60x20", entry="a", path="a > c"),
    ],
    "Finding": [_series("finding", "1x20", entry="a", code="lock")],
}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, from Debian's prometheus package")
def test_each_alert_in_the_docs_fires_for_its_outage_and_none_for_a_healthy_service(tmp_path):
    (rules,) = re.findall(r"```yaml\n(groups:.*?)```", (ROOT / "docs" / "metrics.md").read_text("utf-8"), re.DOTALL)
    assert set(re.findall(r"alert: (\w+)", rules)) == OUTAGES.keys()
    tests = []
    for alert, series in [(None, []), *OUTAGES.items()]:
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
        check = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "20m",
            "exp_samples": firing,
        }
        tests.append({"interval": "1m", "input_series": HEALTHY + series, "promql_expr_test": [check]})
    (tmp_path / "rules.yml").write_text(rules)
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": ["rules.yml"], "tests": tests}))
    for command in (["check", "rules", "rules.yml"], ["test", "rules", "tests.yml"]):
        done = subprocess.run(["promtool", *command], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
