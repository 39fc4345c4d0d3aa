"""Times `with` blocks, and counts things inside whatever is running."""

from __future__ import annotations

from pipeinstr.block import Block
from pipeinstr.model.tree import add_to_counter
from pipeinstr.record.hot import Site, enter
from pipeinstr.record.recorder import Recorder
from pipeinstr.record.slices import current_span, leave_anywhere
from pipeinstr.record.span import Span, call_of


class TimedBlock(Block):
    def __init__(self, site: Site) -> None:
        self._site = site
        self._entered: list[Span | None] = []

    def __reduce__(self) -> tuple[object, ...]:
        return TimedBlock, (self._site,)

    def __enter__(self) -> None:
        site = self._site
        span = enter(site, (), {})
        self._entered.append(span)
        if site.recorder.config.iters and span is not None and span.parent is None:
            site.recorder.note(
                f"INFER_BENCHMARK_ITERS cannot repeat the span {site.op.name}, so it ran once each time. "
                "Move the block into a timed function."
            )

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        span = self._entered[-1] if len(self._entered) == 1 else self._own_entry()
        self._entered.remove(span)
        if span is not None:
            leave_anywhere(self._site.recorder, span, kind is not None and not issubclass(kind, GeneratorExit))

    def _own_entry(self) -> Span | None:
        """One block object may be open several times over: nested, or in several threads or tasks."""
        if None in self._entered:
            return None
        current = current_span(self._site.recorder)
        return current if current in self._entered else self._entered[-1]


def count(recorder: Recorder, name: str, amount: float) -> None:
    if recorder.paused:
        return
    span = current_span(recorder)
    if span is None:
        recorder.note(
            f"count({name!r}) was called outside any timed operation, and was dropped there. Call it inside one."
        )
        return
    call = call_of(span)
    with recorder.lock:
        if call.counters is None:
            call.counters = {}
        add_to_counter(call.counters, name, amount)


def mark_item(recorder: Recorder) -> None:
    """The running call has an item ready, as if it had yielded."""
    span = current_span(recorder)
    if span is not None and not recorder.paused:
        call = call_of(span)
        with recorder.lock:
            now = recorder.clock()
            wait = call.elapsed + now - span.start if call.last_item_at is None else now - call.last_item_at
            call.item_waits = [*(call.item_waits or ()), wait]
            call.last_item_at = now
