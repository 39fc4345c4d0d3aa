"""Reads Prometheus text in tests."""

import http.client
from contextlib import closing

import pytest

parser = pytest.importorskip("prometheus_client.parser")


class Metrics(dict):
    """Values by name without `pipeinstr_`, then entry, then the other labels in the order of their names."""

    def __init__(self, text="", families=()):
        for family in families or parser.text_string_to_metric_families(text):
            for sample in family.samples:
                key = (sample.name.removeprefix("pipeinstr_"), *(value for _, value in sorted(sample.labels.items())))
                assert key not in self
                self[key] = sample.value

    def stages_ms(self, entry):
        stages = {key[2]: value for key, value in self.items() if key[:2] == ("stage_seconds_total", entry)}
        return {stage: round(1000 * seconds, 6) for stage, seconds in stages.items() if seconds}

    def counters(self):
        return {key: value for key, value in self.items() if key[0] not in ("in_flight", "processes", "finding")}

    def fallen_since(self, earlier):
        return {key: (value, self.get(key)) for key, value in earlier.counters().items() if self.get(key, -1) < value}


def get(port, path, method="GET"):
    """The reply, with its body as `text`."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path)
        reply = connection.getresponse()
        reply.text = reply.read().decode()
        return reply
