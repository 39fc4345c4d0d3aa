"""Tells the user which extra to install."""

from __future__ import annotations

PROMETHEUS = "Prometheus metrics need prometheus_client: pip install 'pipeinstr[prometheus]'"
OTEL = "INFER_BENCHMARK_OTEL needs opentelemetry-api, so no spans are made: pip install 'pipeinstr[otel]'"
