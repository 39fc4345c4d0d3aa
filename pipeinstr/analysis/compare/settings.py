"""The settings of a sweep, side by side."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field

from pipeinstr.analysis.entries.pipelines import END_TO_END, NS_PER_MS, Pipeline
from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.analysis.processes import throughput
from pipeinstr.analysis.requests import arrival_of
from pipeinstr.model.histogram import Histogram

OK = "ok"
TIMES = ("Preprocessing", "Inference", "Postprocessing", "Other", END_TO_END)


@dataclass(eq=False)
class Setting:
    """One combination of values, and its launches so far."""

    values: dict[str, str]
    failure: str | None = None
    latencies: Histogram = field(default_factory=Histogram)  # for requests, with their wait before the application
    peak_bytes: int | None = None
    batch_size: float | None = None
    has_entry_point: bool = True
    is_saturated: bool = False  # so its latencies say more about the test than about the server
    latest_file: str | None = None  # the last launch's report, or else its log, from the sweep's folder
    _times: list[list[float]] = field(default_factory=list)
    _throughputs: list[float] = field(default_factory=list)

    def add_launch(self, pipeline: Pipeline) -> None:
        self._times.append([pipeline.summary_ns[name] / pipeline.iters / NS_PER_MS for name in TIMES])
        self._throughputs.append(throughput(pipeline) or 0.0)
        self.batch_size, self.has_entry_point = pipeline.batch_size, bool(pipeline.entry and pipeline.entry.iterations)
        self.is_saturated |= arrival_of(pipeline).is_always_full
        self.latencies.merge(pipeline.pacer.latencies or pipeline.latencies)

    @property
    def label(self) -> str:
        return " ".join(f"{name}={value}" for name, value in self.values.items())

    @property
    def launches(self) -> int:
        return len(self._times)

    @property
    def status(self) -> str:
        return self.failure or (OK if self.launches else "not run")

    @property
    def times_ms(self) -> list[float | None]:
        """Per iteration, in the order of TIMES, as the mean over launches."""
        return [
            statistics.fmean(launch[at] for launch in self._times) if self._times else None for at in range(len(TIMES))
        ]

    @property
    def throughput(self) -> float:
        return statistics.fmean(self._throughputs or [0])

    @property
    def p99_ms(self) -> float:
        return percentile_ms(self.latencies, 99) or 0.0


@dataclass
class Sweep:
    settings: list[Setting]
    rounds: int = 1
    max_latency_ms: float | None = None
    has_ended: bool = False  # no more launches will be made

    @property
    def rounds_done(self) -> int:
        """A setting that has failed is not launched again."""
        return min((setting.launches for setting in self.settings if setting.failure is None), default=self.rounds)

    @property
    def is_finished(self) -> bool:
        return self.rounds_done == self.rounds

    @property
    def winner(self) -> Setting | None:
        return fastest(self.settings, self.max_latency_ms) if self.is_finished else None

    @property
    def trade_offs(self) -> list[Setting]:
        """None until the end, since any launch may change them."""
        return best_trade_offs(self.settings) if self.is_finished else []

    def is_over_limit(self, setting: Setting) -> bool:
        return self.max_latency_ms is not None and setting.p99_ms > self.max_latency_ms


def best_trade_offs(settings: list[Setting]) -> list[Setting]:
    """Those that no other beats on both throughput and p99, by rising p99. A saturated one's p99 is not known."""
    best: list[Setting] = []
    measured = (setting for setting in settings if setting.status == OK and not setting.is_saturated)
    for setting in sorted(measured, key=lambda s: (s.p99_ms, -s.throughput)):
        if not best or setting.throughput > best[-1].throughput:
            best.append(setting)
    return best


def fastest(settings: list[Setting], max_latency_ms: float | None) -> Setting | None:
    if max_latency_ms is None:  # a test of throughput alone fills the server on purpose
        return max((s for s in settings if s.status == OK), key=lambda s: (s.throughput, -s.p99_ms), default=None)
    fitting = [setting for setting in best_trade_offs(settings) if setting.p99_ms <= max_latency_ms]
    return fitting[-1] if fitting else None
