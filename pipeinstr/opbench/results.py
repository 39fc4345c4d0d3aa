"""A case's result, in each of operator_benchmark's formats."""

from __future__ import annotations

import json
import math
import statistics
from dataclasses import dataclass
from typing import Any

from pipeinstr.model.amounts import unwrapped
from pipeinstr.opbench.cases import OperatorCase
from pipeinstr.render.table import readable_number


@dataclass(frozen=True)
class Result:
    case: OperatorCase
    name: str
    module_name: str
    runtime: str
    device: str
    arch: str
    runs_us: list[float]
    iterations: int
    peak_kb: float

    @property
    def latency_us(self) -> float:
        return statistics.median(self.runs_us)

    @property
    def direction(self) -> str:
        return "Backward" if self.case.backward else "Forward"

    def console_line(self) -> str:
        low, high = (readable_number(bound(self.runs_us)) for bound in (min, max))
        spread = f" (median of {len(self.runs_us)} runs, {low} to {high})" if len(self.runs_us) > 1 else ""
        figures = f"{readable_number(self.latency_us):>9} us  {self.peak_kb:>11,.1f} KB peak"
        return f"{self.name:<50} {self.direction:<8} {self.runtime:<7} {figures}{spread}"

    def csv_row(self) -> list[object]:
        name = f"{self.name}_BACKWARD" if self.case.backward else self.name
        return ["PyTorch", self.module_name, name, self.case.tag, self.case.backward, self.latency_us, self.peak_kb]

    def json_record(self) -> dict[str, Any]:
        record = {
            "test_name": self.name,
            "input_config": self.case.input_config,
            "runtime": self.runtime,
            "run": self.direction,
            "latency": self.latency_us,
            "latency unit": "us",
            "peak memory": self.peak_kb,
            "memory unit": "KB",
            "latency runs": self.runs_us,
            "iterations": self.iterations,
        }
        return record | {name: _plain(value) for name, value in self.case.parameters.items() if name not in record}

    def dashboard_records(self, benchmark_name: str) -> list[dict[str, Any]]:
        benchmark = {
            "name": benchmark_name,
            "mode": "training" if self.case.backward else "inference",
            "dtype": str(self.case.parameters.get("dtype", "unknown")),
            "extra_info": {
                "input_config": self.case.input_config,
                "device": self.device,
                "arch": self.arch,
                "use_compile": self.runtime == "Compile",
            },
        }
        model = {"name": self.name, "type": "micro-benchmark", "origins": ["pytorch"]}
        return [
            {
                "benchmark": benchmark,
                "model": model,
                "metric": {"name": name, "unit": unit, "benchmark_values": values, "target_value": None},
            }
            for name, unit, values in (("latency", "us", self.runs_us), ("peak memory", "KB", [self.peak_kb]))
        ]

    def aibench_lines(self) -> list[str]:
        records = (
            {"type": self.name, "metric": "latency", "unit": "ms", "value": str(us / 1000)} for us in self.runs_us
        )
        return [f"PyTorchObserver {json.dumps(record)}" for record in records]


def _plain(value: object) -> object:
    """A parameter as JSON: itself where JSON has the type, else its text."""
    if isinstance(value, list | tuple):
        return [_plain(element) for element in value]
    if isinstance(value, dict):
        return {str(key): _plain(element) for key, element in value.items()}
    value = unwrapped(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    return str(value)
