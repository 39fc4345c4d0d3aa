"""Hands figures to monitoring systems: Prometheus metrics and OpenTelemetry spans. Each needs an extra."""
