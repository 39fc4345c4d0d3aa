"""Reads torch.profiler's Chrome traces: device time by annotation, and time by operator and kernel."""

from __future__ import annotations

import gzip
import json
import zlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pipeinstr.model.device_use import DeviceUse
from pipeinstr.model.run import Operator
from pipeinstr.model.runfile import BadFile, parse_json, read_past
from pipeinstr.model.trace_events import TraceEvent, containers_of
from pipeinstr.model.trace_gaps import HostEvents, measure_device_use

MAX_TRACE_BYTES = 1_000_000_000
_OPERATORS_KEPT = 500
_DEVICE = ("kernel", "gpu_memcpy", "gpu_memset")
_LAUNCH = ("cuda_runtime", "cuda_driver", "xpu_runtime")
_CATEGORIES = (*_DEVICE, *_LAUNCH, "user_annotation", "cpu_op")
_MODULE = "nn.Module: "  # begins the name of a module's call, in a trace with Python stacks


def read_trace_document(path: Path) -> Any:
    """The JSON in a plain or gzipped file."""
    with path.open("rb") as file:
        source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        try:
            data = read_past(source, MAX_TRACE_BYTES)
        except (OSError, EOFError, zlib.error) as error:
            raise BadFile(path, f"damaged or cut short ({error})") from None
    if len(data) > MAX_TRACE_BYTES:
        raise BadFile(path, f"it unpacks to more than the limit of {MAX_TRACE_BYTES // 1_000_000:,} MB")
    return parse_json(data, path)


def is_trace(document: Any) -> bool:
    events = document.get("traceEvents") if isinstance(document, dict) else document
    return isinstance(events, list) and (events is not document or any(_is_event(event) for event in events[:9]))


class Trace:
    def __init__(self, document: Any, source: object) -> None:
        if not is_trace(document):
            raise BadFile(source, "not a torch.profiler trace: it has no traceEvents")
        self._events: defaultdict[str, list[TraceEvent]] = defaultdict(list)
        for event in document["traceEvents"] if isinstance(document, dict) else document:
            category = str(event.get("cat")).lower() if _is_event(event) and event["ph"] == "X" else None
            if category in _CATEGORIES:
                self._events[category].append(_parse(event, source))
            elif category == "python_function" and str(event.get("name")).startswith(_MODULE):
                module = _parse(event, source)
                self._events["module"].append(module._replace(name=module.name.removeprefix(_MODULE)))
        self._device = [event for category in _DEVICE for event in self._events[category]]
        launches = (event for category in _LAUNCH for event in self._events[category])
        self._launches = {str(event.args["correlation"]): event for event in launches if "correlation" in event.args}

    def summary(self) -> dict[str, Any]:
        """A device event belongs to each annotation that was open on the thread that launched it."""
        annotations: dict[str, float] = dict.fromkeys((event.name for event in self._events["user_annotation"]), 0.0)
        kernels: dict[str, dict[str, Any]] = {}
        for event, around in zip(self._device, self._around_launches(self._events["user_annotation"]), strict=True):
            for name in {annotation.name for annotation in around}:
                annotations[name] += event.duration
            kernel = kernels.setdefault(event.name, {"name": event.name, "calls": 0, "device_us": 0.0})
            kernel["calls"] += 1
            kernel["device_us"] += event.duration
        return {
            "device_us": round(sum((event.duration for event in self._device), 0.0), 6),
            "device_events": len(self._device),
            "annotations": {name: round(time, 6) for name, time in annotations.items()},
            "kernels": sorted(kernels.values(), key=lambda kernel: -kernel["device_us"]),
        }

    def device_use(self, models: Collection[str] = ()) -> DeviceUse | None:
        """None with no device events. `models` names the annotations that are known to be calls of a model."""
        if not self._device:
            return None
        annotations = self._events["user_annotation"]
        known = [event for event in annotations if event.name in models]
        # Only the innermost count, since `generate` has to wait between the calls of its model.
        calls = _innermost(known) or _outermost(self._events["module"])
        host = HostEvents(
            launches=self._launches,
            runtime=[event for category in _LAUNCH for event in self._events[category]],
            operators=self._events["cpu_op"],
            calls=calls or _innermost(annotations),
            are_models=bool(calls),
            within=known,
        )
        return measure_device_use(self._device, self._events["kernel"], host)

    def operators(self, names: Mapping[str, str], by_shape: bool) -> list[Operator]:
        """Operators' own time and kernels' time, each within the innermost of the annotations in `names`."""
        annotations = [event for event in self._events["user_annotation"] if event.name in names]
        on_cpu = self._events["cpu_op"]
        own = {id(event): event.duration for event in on_cpu}
        for event, around in zip(on_cpu, containers_of(on_cpu, on_cpu), strict=True):
            if around:
                own[id(around[-1])] -= event.duration
        starts = sorted(annotations, key=lambda event: event.start)

        def within(event: TraceEvent, around: list[TraceEvent]) -> str:
            # On a thread with no annotation, it is taken to work for whatever had begun last and was still open.
            earlier = starts[: bisect_right(starts, event.start, key=lambda e: e.start)] if not around else []
            open_then = around or [annotation for annotation in earlier if annotation.end >= event.start]
            return names[open_then[-1].name] if open_then else ""

        found = []
        for event, around in zip(on_cpu, containers_of(on_cpu, annotations), strict=True):
            shapes = json.dumps(event.args.get("Input Dims", []))
            own_ns, count = max(round(own[id(event)] * 1000), 0), event.args.get("flops")
            found.append(
                Operator(
                    within(event, around),
                    event.name,
                    False,
                    shapes if by_shape else "",
                    1,
                    own_ns,
                    count if type(count) is int else 0,
                )
            )
        for event, around in zip(self._device, self._around_launches(annotations), strict=True):
            launch = self._launches.get(str(event.args.get("correlation")), event)
            found.append(Operator(within(launch, around), event.name, True, "", 1, round(event.duration * 1000)))
        return sum_operators(found)

    def _around_launches(self, annotations: list[TraceEvent]) -> list[list[TraceEvent]]:
        nowhere = TraceEvent("", "", 0, 0, {})
        return containers_of(
            [self._launches.get(str(e.args.get("correlation")), nowhere) for e in self._device], annotations
        )


def sum_operators(operators: Iterable[Operator]) -> list[Operator]:
    """One entry for each, longest first."""
    sums: dict[tuple[str, str, bool, str], Operator] = {}
    for new in operators:
        key = new.within, new.name, new.is_kernel, new.shapes
        old = sums.get(key)
        sums[key] = (
            new
            if old is None
            else replace(old, calls=old.calls + new.calls, own_ns=old.own_ns + new.own_ns, flops=old.flops + new.flops)
        )
    return sorted(sums.values(), key=lambda operator: -operator.own_ns)[:_OPERATORS_KEPT]


def _innermost(events: list[TraceEvent]) -> list[TraceEvent]:
    outer = {id(container) for around in containers_of(events, events) for container in around}
    return [event for event in events if id(event) not in outer]


def _outermost(events: list[TraceEvent]) -> list[TraceEvent]:
    return [event for event, around in zip(events, containers_of(events, events), strict=True) if not around]


def _is_event(value: Any) -> bool:
    return isinstance(value, dict) and "ph" in value


def _parse(event: dict[str, Any], source: object) -> TraceEvent:
    try:
        start, duration = float(event["ts"]), float(event.get("dur", 0))
        if not (abs(start) < 1e18 and abs(duration) < 1e15):
            raise ValueError
    except (KeyError, TypeError, ValueError, OverflowError):
        raise BadFile(source, f"the event {str(event.get('name'))[:60]!r} has no valid ts and dur") from None
    args = event["args"] if isinstance(event.get("args"), dict) else {}
    return TraceEvent(str(event.get("name")), f"{event.get('pid')}/{event.get('tid')}", start, max(duration, 0), args)
