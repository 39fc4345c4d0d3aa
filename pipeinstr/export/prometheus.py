"""A ledger's totals as prometheus_client's metric families, and as its text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pipeinstr.export import extras, names
from pipeinstr.export.figures import BOUNDS_NS
from pipeinstr.export.gauges import RecentFindings
from pipeinstr.export.ledger import Ledger
from pipeinstr.model.run import Run

try:
    from prometheus_client import CollectorRegistry, generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
    from prometheus_client.registry import Collector
    from prometheus_client.utils import floatToGoString
except ImportError as error:
    raise ImportError(extras.PROMETHEUS) from error

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_HISTOGRAMS = (
    (names.ITERATION_SECONDS, "Time of one request or iteration of an entry point.", ["entry"]),
    (names.OPERATION_SECONDS, "Time of one timed call, with the calls inside it.", ["entry", "path"]),
    (names.LATENCY_SECONDS, "Time of one request, with its wait before the application.", ["entry"]),
    (names.FIRST_ITEM_SECONDS, "Time from the start of a stream to its first token or chunk.", ["entry", "path"]),
)
_COUNTERS = (
    (names.STAGE_SECONDS, "Time that an entry point has spent in each stage.", ["entry", "stage"]),
    (names.ITEMS, "Items that an entry point has handled.", ["entry"]),
    (names.ERRORS, "Calls of an entry point that failed.", ["entry"]),
    (names.REPLIES, "Replies of a route, by status code.", ["entry", "status"]),
    (names.OPERATION_ERRORS, "Calls inside an entry point that failed, remote ones included.", ["entry", "path"]),
    (names.COUNTED, "Tokens, and whatever else a call has counted.", ["entry", "path", "name"]),
)
_GAUGES: tuple[tuple[str, str, list[str]], ...] = (
    (names.IN_FLIGHT, "Requests that are running.", ["entry"]),
    (names.PROCESSES, "Processes of the launch that are alive.", []),
    (names.FINDING, "1 while a finding holds for an entry point.", ["entry", "code"]),
)
_NS_PER_S = 1e9
_BOUNDS = [*(floatToGoString(bound / _NS_PER_S) for bound in BOUNDS_NS), "+Inf"]  # type: ignore[no-untyped-call]


def families(ledger: Ledger) -> list[Metric]:
    histograms = {name: HistogramMetricFamily(name, meaning, labels=labels) for name, meaning, labels in _HISTOGRAMS}
    counters = {name: CounterMetricFamily(name, meaning, labels=labels) for name, meaning, labels in _COUNTERS}
    for (name, *labels), values in ledger.totals.items():
        if name in histograms:
            *counts, sum_ns = values
            histograms[name].add_metric(labels, list(zip(_BOUNDS, counts, strict=True)), sum_ns / _NS_PER_S)
        elif name == names.STAGE_SECONDS:
            counters[name].add_metric(labels, values[0] / _NS_PER_S)
        else:
            counters[name].add_metric(labels, values[0])
    gauges = {name: GaugeMetricFamily(name, meaning, labels=labels) for name, meaning, labels in _GAUGES}
    for (name, *labels), values in ledger.gauges.items():
        gauges[name].add_metric(labels, values[0])
    return [*histograms.values(), *counters.values(), *gauges.values()]


def ledger_text(ledger: Ledger) -> str:
    registry = CollectorRegistry()
    registry.register(_FixedCollector(families(ledger)))
    return generate_latest(registry).decode()


def run_text(run: Run) -> str:
    ledger = Ledger()
    ledger.update(run, RecentFindings().of(run.launch, lambda: run))
    return ledger_text(ledger)


class _FixedCollector(Collector):
    def __init__(self, metrics: list[Metric]) -> None:
        self._metrics = metrics

    def collect(self) -> list[Metric]:
        return self._metrics
