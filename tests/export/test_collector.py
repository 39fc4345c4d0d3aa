"""`prometheus_collector()` in an application's own registry, and what happens without the extras."""

import json
from itertools import pairwise

import pytest
from metrics_text import Metrics
from support import PIPELINE, ROOT

REGISTERED = """
import json, os, pipeinstr
from prometheus_client import REGISTRY, Counter, generate_latest
Counter("own", "The application's.").inc()
REGISTRY.register(pipeinstr.prometheus_collector())
def scrape():
    lines = generate_latest().decode().splitlines(keepends=True)
    print(json.dumps("".join(line for line in lines if line.startswith(("pipeinstr", "own_total")))), flush=True)
def in_worker(*steps):
    if not os.fork():
        for step in steps:
            step()
        os._exit(0)
    assert os.wait()[1] == 0
"""
WITHOUT_EXTRAS = "import sys; sys.modules['prometheus_client'] = sys.modules['opentelemetry'] = None"


def scrapes(done):
    assert "warning" not in done.stderr
    metrics = [Metrics(json.loads(line)) for line in done.stdout.splitlines()]
    for earlier, later in pairwise(metrics):
        assert later.fallen_since(earlier) == {}
    return metrics


@pytest.mark.parametrize("folder", ["", "out"])
def test_any_worker_gives_the_sum_of_all_and_they_agree_on_the_past(script, folder):
    program = """
        @benchmark.timeit
        def handle(): pre(); post()
        in_worker(handle, handle, scrape)
        in_worker(handle, scrape)
        pipeinstr.set_inference_operations(["post"])
        in_worker(scrape, handle, scrape, benchmark.reset, handle, scrape)
        benchmark.reset()
        in_worker(scrape, handle, scrape)
        scrape()
    """
    metrics = scrapes(script(PIPELINE, REGISTERED, program, INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR=folder))
    assert [each["iteration_seconds_count", "handle"] for each in metrics] == [2, 3, 3, 4, 5, 5, 6, 6]
    assert metrics[-1].stages_ms("handle") == {"preprocessing": 3 * 5 + 3 * 2, "inference": 3 * 3}


def test_one_process_keeps_counting_past_a_reset(script):
    program = "scrape(); predict(); scrape(); benchmark.reset(); scrape(); predict(); scrape()"
    metrics = scrapes(script(PIPELINE, REGISTERED, program, INFER_BENCHMARK=1))
    assert [each.get(("items_total", "predict")) for each in metrics] == [None, 1, 1, 2]


def test_it_is_empty_while_timing_is_off(script):
    assert scrapes(script(PIPELINE, REGISTERED, "predict(); scrape()")) == [{("own_total",): 1}]


def test_a_fault_spares_the_applications_own_metrics(script):
    program = "from pipeinstr.export.ledger import Ledger; Ledger.update = None; predict(); scrape()"
    done = script(PIPELINE, REGISTERED, program, INFER_BENCHMARK=1)
    assert Metrics(json.loads(done.stdout)) == {("own_total",): 1}
    assert "could not collect the metrics" in done.stderr


def test_without_the_extras_the_program_runs_and_is_told_what_to_install(script):
    switch_on = "import os; os.environ.update(INFER_BENCHMARK='1', INFER_BENCHMARK_OTEL='1')"
    program = "import pipeinstr; predict(); print(pipeinstr.prometheus_collector().collect())"
    done = script(WITHOUT_EXTRAS, switch_on, PIPELINE, program)
    warnings = [line.rpartition(": ")[2] for line in done.stderr.splitlines() if "warning" in line]
    assert warnings == ["pip install 'pipeinstr[otel]'", "pip install 'pipeinstr[prometheus]'"]
    assert (done.stdout, "Summary Data" in done.stderr) == ("[]\n", True)


def test_without_the_extra_the_commands_say_what_to_install(script):
    program = f"""
        from pipeinstr.cli import main
        folder = {str(ROOT / "tests" / "samples" / "format-2")!r}
        print(main(["serve", folder]), main(["report", folder, "--format", "prometheus"]))
    """
    done = script(WITHOUT_EXTRAS, program)
    assert done.stdout == "2 2\n"
    assert [line.rpartition(": ")[2] for line in done.stderr.splitlines()] == 2 * [
        "pip install 'pipeinstr[prometheus]'"
    ]
