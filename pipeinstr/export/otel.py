"""Makes an OpenTelemetry span of each timed call, through whichever provider the program has set up.

Our spans never become the current one. If they did, what the program sets on its current span would land on ours, and
its server middleware would take a request for an inner span and ignore the caller's `traceparent`.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pipeinstr.common import stderr
from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import time
from pipeinstr.export import extras
from pipeinstr.export.conventions import error_type, gen_ai_attributes
from pipeinstr.export.live_stages import LiveStages
from pipeinstr.export.names import as_text
from pipeinstr.model.amounts import as_amount
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import add_to_counter
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Probe, Recorder
from pipeinstr.version import VERSION

if TYPE_CHECKING:
    from opentelemetry.trace import Span as ApiSpan
    from opentelemetry.trace import Tracer

_API = "opentelemetry.trace"
_SWEEP_FROM = 16  # open calls


def install(recorder: Recorder) -> None:
    """The API is only looked for. A program that never imports it has no traces to add to."""
    is_installed = False
    with ignoring(ImportError, ValueError):
        is_installed = _API in sys.modules or find_spec(_API) is not None
    if not is_installed:
        stderr.warn(extras.OTEL)
        return
    probe = SpanProbe(recorder)
    recorder.probes.append(probe)
    recorder.after_stop = probe.after_stop
    recorder.count = probe.count  # type: ignore[method-assign]
    recorder.heed_probes()


@dataclass(slots=True)
class _OpenCall:
    program_span: ApiSpan  # the program's current one when it last started or resumed, or when a request's step did
    started_ns: int
    exported: Any = None  # its OpenTelemetry span. A request's waits until its parent is known
    stopped_ns: int | None = None
    counts: dict[str, float] = field(default_factory=dict)


class SpanProbe(Probe):
    sees_every_call = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._count = recorder.count
        self._stages = LiveStages()
        self._tracer: Tracer | None = None
        self._open: dict[Span, _OpenCall] = {}
        self._sweep_at = _SWEEP_FROM

    def before_call(self, span: Span) -> None:
        trace = sys.modules.get(_API)
        if trace is None or not hasattr(trace, "get_tracer"):
            return
        try:
            self._start(span, trace)
        except Exception as error:
            stderr.warn_of_fault("start an OpenTelemetry span", error)

    def after_stop(self, span: Span, ends: bool, raised: bool) -> None:
        if (call := self._open.get(span)) is not None:
            call.stopped_ns = time.time_ns()
            if ends:
                self._end(span, raised)

    def count(self, name: str, amount: float) -> None:
        """It stands in for the recorder's, which keeps only each path's totals."""
        self._count(name, amount)
        span = self._recorder.current_span()
        if span is not None and (call := self._open.get(span)) is not None:
            add_to_counter(call.counts, name, as_amount(amount, "n", signed=True))

    def before_report(self, final: bool) -> None:
        self._end_dropped()

    def after_fork(self) -> None:
        self._open = {}  # the parent ends them

    def _start(self, span: Span, trace: ModuleType) -> None:
        program_span = trace.get_current_span()
        if (resumed := self._open.get(span)) is not None:
            resumed.program_span = program_span
            return
        if _is_suppressed():
            return
        call = _OpenCall(program_span, time.time_ns())
        # For a request with no span yet, its middleware may still open one.
        if span.site.role is not Role.REQUEST or program_span is not trace.INVALID_SPAN:
            self._export(span, call, self._parent_of(span, program_span, trace))
        self._open[span] = call
        if len(self._open) >= self._sweep_at:
            self._end_dropped()

    def _parent_of(self, span: Span, program_span: ApiSpan, trace: ModuleType) -> Any:
        """The nearer of the timed call around it and the program's own span, which a bound thread does not have."""
        if (
            span.site.role is Role.BATCH and not program_span.is_recording()
        ):  # its task inherited some request's, long ago
            return trace.INVALID_SPAN
        if span.parent is None or (outer := self._open.get(span.parent)) is None:
            return program_span
        if outer.exported is None:
            outer.program_span = program_span
            if program_span is not trace.INVALID_SPAN and getattr(program_span, "kind", None) != trace.SpanKind.SERVER:
                return program_span  # a step of the framework's, which is no parent for the whole request
            self._export(span.parent, outer, program_span)
        if program_span is outer.program_span or program_span is trace.INVALID_SPAN:
            return outer.exported
        return program_span

    def _export(self, span: Span, call: _OpenCall, parent: ApiSpan) -> None:
        trace = sys.modules[_API]
        self._tracer = self._tracer or trace.get_tracer("pipeinstr", VERSION)
        name, context = as_text(span.site.op.name), trace.set_span_in_context(parent)
        call.exported = self._tracer.start_span(name, context, start_time=call.started_ns)

    def _end(self, span: Span, raised: bool) -> None:
        try:
            trace = sys.modules[_API]
            if (call := self._open.pop(span, None)) is None:  # another thread came first
                return
            if call.exported is None:
                current = trace.get_current_span()
                self._export(span, call, call.program_span if current is trace.INVALID_SPAN else current)
            if call.exported.is_recording():
                if span.site.role is Role.REQUEST:  # it has found its route since
                    call.exported.update_name(as_text(span.path.op.name))
                call.exported.set_attributes(self._attributes(span) | gen_ai_attributes(span, call.counts))
                if raised:  # without the message, which may hold a user's input
                    call.exported.set_status(trace.StatusCode.ERROR)
                    call.exported.set_attribute("error.type", error_type(span, call.counts))
            call.exported.end(call.stopped_ns)
        except Exception as error:
            stderr.warn_of_fault("end an OpenTelemetry span", error)

    def _attributes(self, span: Span) -> dict[str, str | float]:
        attributes: dict[str, str | float] = {"pipeinstr.stage": self._stages.stage_of(span.path)}
        file, _, line = span.path.op.location.rpartition(":")
        if file and line.isdecimal():
            attributes |= {"code.file.path": as_text(file), "code.line.number": int(line)}
        if span.items:
            attributes["pipeinstr.items"] = int(span.items) if float(span.items).is_integer() else span.items
        return attributes

    def _end_dropped(self) -> None:
        """No probe is told when a generator is dropped between two steps. Its span ends where its last step did."""
        for span in list(self._open):
            if span.has_ended:
                self._end(span, False)
        self._sweep_at = max(2 * len(self._open), _SWEEP_FROM)


def _is_suppressed() -> bool:
    """The SDK says so while it exports. `auto` times the exporter's HTTP call, whose span would be exported in turn."""
    context = sys.modules["opentelemetry.context"]
    key = getattr(context, "_SUPPRESS_INSTRUMENTATION_KEY", None)
    return key is not None and bool(context.get_value(key))
