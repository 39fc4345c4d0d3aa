"""INFER_BENCHMARK_TRACE: runs torch.profiler around the chosen iterations."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Event, Lock, get_ident
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.kineto import silence_kineto
from pipeinstr.common.stderr import warn_of_fault
from pipeinstr.launch.trace_folder import TraceFolder
from pipeinstr.model.labels import INFERENCE, get_inference_operations
from pipeinstr.model.names import is_named_like_inference
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED, TRACED, TraceFile
from pipeinstr.model.trace import Trace, sum_operators
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Operation
from pipeinstr.record.recorder import Probe, Recorder
from pipeinstr.traces.other_profilers import OtherProfilers
from pipeinstr.traces.profiling import Profile, can_trace_all_threads, holding_off_captures, skip_native_teardown

_HANDOVER_WAIT_S = 30
_EXIT_WAIT_S = 0.2


@dataclass
class _TracedIteration:
    """One traced iteration."""

    root: Span
    number: int
    profile: Profile
    annotations: dict[Span, Any] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)  # the operations, by their names in the trace
    models: set[str] = field(default_factory=set)  # those of these names that are inference
    must_stop: bool = False  # its own thread does so, at its first timed call outside a graph capture
    keep: bool = True
    stopped: Event = field(default_factory=Event)


@dataclass
class _MaybeIteration:
    """An outermost call that is running. `Tracer._count` decides at its end."""

    number: int
    has_children: bool = False


class Tracer(Probe):
    sees_every_call = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._config = recorder.config
        self._options = recorder.config.trace_options
        self._folder = TraceFolder(recorder.config.output_dir)
        self._traced: _TracedIteration | None = None
        self._is_closed = False
        self._start_counting()
        silence_kineto()
        self._others = OtherProfilers(self._make_way)

    def before_call(self, span: Span) -> None:
        try:
            self._heed_other_threads()
            if span.root is None:
                self._consider(span)
            elif span.root in self._candidates:
                self._candidates[span.root].has_children = True
            traced = self._traced
            if traced is None:
                return
            is_elsewhere = traced.profile.thread != get_ident()
            if is_elsewhere and span.root is traced.root and not traced.profile.on_all_threads:
                self._recorder.note(
                    f"{span.site.op.name} ran on another thread, so the traces lack its operators. "
                    "Set INFER_BENCHMARK_TRACE_OPTIONS=threads."
                )
            # Other tasks on this thread are annotated too, or their operators would pass for this iteration's.
            if span.root is traced.root or not (is_elsewhere or traced.must_stop):
                name_in_trace = traced.profile.annotation_name(span.site.op.name)
                traced.names[name_in_trace] = span.site.op.name
                if _is_inference(span.site.op) or _is_inside_inference(span):
                    traced.models.add(name_in_trace)
                traced.annotations[span] = traced.profile.annotate(span.site.op.name)
        except Exception as error:
            warn_of_fault("trace an iteration", error)

    def after_call(self, span: Span, now: int) -> int:
        try:
            traced = self._traced
            if traced is not None and span in traced.annotations:
                traced.annotations.pop(span).__exit__(None, None, None)
            candidate = self._candidates.pop(span, None)
            keep = candidate is None or self._count(span, candidate)
            if traced is not None and span is traced.root:
                traced.keep = keep or traced.profile.thread != get_ident()
                traced.must_stop = True
            self._heed_other_threads()
        except Exception as error:
            warn_of_fault("trace an iteration", error)
        return now

    def blocks(self, span: Span) -> bool:
        """Whether the call must wait for the device, so that the trace shows its kernels inside it."""
        return "blocking" in self._options and self._traced is not None and (span.root or span) is self._traced.root

    def before_report(self, final: bool) -> None:
        if not final:
            return
        self._is_closed = True
        self._end_trace(_EXIT_WAIT_S)
        if self._traced is not None:
            skip_native_teardown()
            self._recorder.note(
                "A trace was lost, since another thread was still inside it at the end. Join that thread."
            )
        if not self._recorder.probe_results.traces and not self._was_chosen and self._numbers:
            self._recorder.note(
                "No trace was taken, since none of the chosen iterations ran. Lower INFER_BENCHMARK_TRACE_ITERS."
            )

    def after_reset(self) -> None:
        self._end_trace(_EXIT_WAIT_S)
        self._remove_traces({trace.operation for trace in self._recorder.probe_results.traces})
        self._start_counting()

    def after_fork(self) -> None:
        # A child of a traced iteration has inherited a running profiler, and must not start another.
        self._is_closed |= self._traced is not None
        self._inherited = self._traced  # kept, so that the profiler is not destroyed here
        self._traced = None
        self._start_counting()

    def _start_counting(self) -> None:
        self._numbers: WeakKeyDictionary[Operation, int] = WeakKeyDictionary()
        self._candidates: dict[Span, _MaybeIteration] = {}
        self._entry_points: WeakSet[Operation] = WeakSet()
        self._is_bare_loop = self._was_chosen = False
        self._starting = Lock()
        self._gate = Event()
        self._gate.set()

    def _consider(self, root: Span) -> None:
        """Number an outermost call, and start a trace if it is a chosen iteration."""
        if root.path.tree.phase != MEASURED or self._recorder.warming_up or self._is_closed:
            return
        if root.site.role is Role.LOADING:
            return
        op = root.site.op
        number = self._numbers[op] = self._numbers.get(op, 0) + 1
        _, last_chosen = self._config.trace_iters[-1]
        if number > last_chosen + 1:
            return
        self._candidates[root] = _MaybeIteration(number)
        if not any(first <= number <= last for first, last in self._config.trace_iters):
            return
        may_be_entry_point = op.label is None and (not self._is_bare_loop or op in self._entry_points)
        if _is_inference(op) or may_be_entry_point:
            self._was_chosen = True
            if self._start(root, number):
                self._recorder.move_to_phase(root, TRACED)
        elif self._torch() is not None:
            # A step of a bare loop goes with the model call of the same number.
            self._recorder.move_to_phase(root, TRACED)

    def _count(self, root: Span, candidate: _MaybeIteration) -> bool:
        """Whether the span was an iteration, which for a generator's resume is known only at its end."""
        op, phase = root.site.op, root.path.tree.phase
        root.memo = memo = root.memo or {}
        if candidate.has_children:
            self._entry_points.add(op)
        elif root.is_stream and (root.settled_at is not None or root.goes_on):
            self._numbers[op] -= 1
            if phase in (MEASURED, TRACED):  # it belongs to the iteration before
                self._recorder.move_to_phase(root, memo.get("phase", MEASURED))
            return False
        memo["phase"] = TRACED if phase == TRACED else MEASURED
        if not self._is_bare_loop and _is_inference(op) and (op.label or not candidate.has_children):
            self._is_bare_loop = True
            steps = {other.name for other in self._numbers if other not in self._entry_points and other is not op}
            self._remove_traces(steps)
        return True

    def _torch(self) -> Any:
        try:
            import torch
        except ImportError:
            self._recorder.note('No trace was taken, since that needs torch. Install the extra: "pipeinstr[torch]".')
            return None
        return torch

    def _start(self, root: Span, number: int) -> bool:
        torch = self._torch()
        if torch is None:
            return False
        if self._traced is not None or not self._starting.acquire(blocking=False):
            self._recorder.note(
                "Some chosen iterations were not traced, since they ran while another was. "
                "Space them out with INFER_BENCHMARK_TRACE_ITERS."
            )
            return False
        try:
            if self._traced is not None:
                return False
            if self._others.any_runs(torch):
                self._note_their_profiler()
                return False
            self._close_gate()
            profile = Profile(torch, self._options)
            with holding_off_captures() as is_safe, self._others.starting_ours():
                if not is_safe:
                    self._recorder.note(
                        "Some chosen iterations were not traced, since a graph was being captured and the profiler "
                        "would have broken that. Choose later ones with INFER_BENCHMARK_TRACE_ITERS."
                    )
                    return False
                profile.start()
            self._traced = _TracedIteration(root, number, profile)
            if "threads" in self._options and not profile.on_all_threads:
                self._note_one_thread_only(torch)
            return True
        finally:
            self._gate.set()
            self._starting.release()

    def _stop(self, traced: _TracedIteration, can_wait: bool = False) -> None:
        with holding_off_captures() as is_safe:
            if can_wait and not is_safe:
                return
            self._stop_profile(traced)
        try:
            if traced.keep:
                self._save(traced)
        except Exception as error:
            warn_of_fault(f"write a trace to {self._folder.path}", error)
        finally:
            traced.stopped.set()

    def _stop_profile(self, traced: _TracedIteration) -> None:
        try:
            self._close_gate()
            while traced.annotations:
                traced.annotations.popitem()[1].__exit__(None, None, None)
        finally:
            try:
                traced.profile.stop()
            finally:
                self._traced = None
                self._gate.set()

    def _save(self, traced: _TracedIteration) -> None:
        name = traced.root.site.op.name
        taken = {trace.path for trace in self._recorder.probe_results.traces}
        path = self._folder.path_for(f"{name}-{traced.number}", ".json")
        if str(path) in taken:  # another operation with much the same name
            path = self._folder.path_for(f"{name}-{traced.number}-{len(taken)}", ".json")
        trace = Trace(traced.profile.export(path, "flops" in self._options), path)
        operators = trace.operators(traced.names, "shapes" in self._options)
        probes = self._recorder.probe_results
        self._recorder.probe_results = replace(
            probes,
            traces=[*probes.traces, TraceFile(name, traced.number, str(path), trace.device_use(traced.models))],
            operators=sum_operators([*probes.operators, *operators]),
        )

    def _remove_traces(self, operations: set[str]) -> None:
        probes = self._recorder.probe_results
        for trace in probes.traces:
            if trace.operation in operations:
                with ignoring(OSError):
                    Path(trace.path).unlink()
        kept = [trace for trace in probes.traces if trace.operation not in operations]
        self._recorder.probe_results = replace(probes, traces=kept, operators=probes.operators if kept else [])

    def _close_gate(self) -> None:
        """Other threads wait at their next timed call while a profiler for all threads starts or stops."""
        if "threads" in self._options:
            self._gate.clear()

    def _heed_other_threads(self) -> None:
        """Stop this thread's trace if that is due, and wait while another thread's profiler starts or stops."""
        traced = self._traced
        if traced is not None and traced.must_stop and traced.profile.thread == get_ident():
            self._stop(traced, can_wait=True)
        if not self._gate.is_set():
            self._gate.wait(_HANDOVER_WAIT_S)

    def _end_trace(self, wait_s: float) -> None:
        with self._starting:
            traced = self._traced
        if traced is not None and traced.profile.thread == get_ident():
            self._stop(traced)
        elif traced is not None:
            traced.must_stop = True
            if not traced.stopped.wait(wait_s) and self._traced is not traced:  # it has stopped, and is saving
                traced.stopped.wait(_HANDOVER_WAIT_S)

    def _make_way(self) -> None:
        if self._traced is not None:
            self._note_their_profiler()
        self._end_trace(_HANDOVER_WAIT_S)

    def _note_one_thread_only(self, torch: Any) -> None:
        if can_trace_all_threads(torch):
            self._recorder.note(
                "A trace holds only its own thread, since others never paused, and tracing them then can crash "
                "torch. Trace while the program is idle between iterations."
            )
        else:
            self._recorder.note(
                "A trace holds only its own thread, since this torch cannot trace others. Upgrade torch."
            )

    def _note_their_profiler(self) -> None:
        self._recorder.note(
            "Traces were skipped or cut short, since the program runs a torch profiler of its own and only one can "
            "run. Turn that off, or choose other iterations with INFER_BENCHMARK_TRACE_ITERS."
        )


def _is_inside_inference(span: Span) -> bool:
    outer = span.parent
    while outer is not None and outer.site.op.label is None:
        outer = outer.parent
    return span.site.op.label is None and outer is not None and outer.site.op.label == INFERENCE


def _is_inference(op: Operation) -> bool:
    if op.label is not None:
        return op.label == INFERENCE
    return op.has_parameters or op.name in get_inference_operations() or is_named_like_inference(op.name)
