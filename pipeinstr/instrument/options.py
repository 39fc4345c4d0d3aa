"""What the user asked of one timed operation, and how that becomes a Site."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from pipeinstr.model.amounts import as_amount
from pipeinstr.model.tree import UNKNOWN_LOCATION
from pipeinstr.record.hot import Prepare, Site
from pipeinstr.record.recorder import Recorder
from pipeinstr.record.span import Span, call_of, operation
from pipeinstr.stderr import warn

Items = float | Callable[..., Any] | None


@dataclass(frozen=True)
class Options:
    name: str | None = None
    is_read_operation: bool = False
    stage: str | None = None
    items: Items = None
    is_automatic: bool = False  # not the user's doing, so STRICT lets it be

    def over(self, earlier: Options) -> Options:
        """These options, with their gaps filled from an earlier decoration of the same code."""
        return Options(
            self.name,
            self.is_read_operation or earlier.is_read_operation,
            self.stage or earlier.stage,
            earlier.items if self.items is None else self.items,
        )


def make_site(recorder: Recorder, name: str, location: str, options: Options) -> Site:
    prepare: Prepare | None = None if options.items is None else partial(_record_items, recorder, options.items)
    if recorder.config.strict and not options.is_automatic:
        prepare = both(_refuse_nesting, prepare)
    return Site(recorder, operation(name, location, options.stage), prepare)


def both(first: Prepare, second: Prepare | None) -> Prepare:
    if second is None:
        return first

    def prepare(*call: Any) -> None:
        first(*call)
        second(*call)

    return prepare


def location_of(target: Any) -> str:
    """`file:line` of the code that runs when `target` is called."""
    for _ in range(20):  # wrappers can form a cycle
        if isinstance(target, partial):
            target = target.func
        elif inspect.getattr_static(target, "__wrapped__", None) is not None:
            target = target.__wrapped__
        elif inspect.ismethod(target):
            target = target.__func__
        elif inspect.isfunction(target):
            return f"{target.__code__.co_filename}:{target.__code__.co_firstlineno}"
        elif inspect.isroutine(target) or not callable(target):
            break
        else:
            target = type(target).__call__
    return UNKNOWN_LOCATION


def _refuse_nesting(span: Span, *_: object) -> None:
    if span.parent is not None and span.parent.parent is not None:
        raise RuntimeError(
            f"Nested calls detected: {span.op.name} was called inside {span.parent.op.name}. "
            "Time only one of the two, or unset INFER_BENCHMARK_STRICT."
        )


def _record_items(recorder: Recorder, items: Items, span: Span, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    try:
        call = call_of(span)
        call.items_are_given = True
        call.items = as_amount(items(*args, **kwargs) if callable(items) else items, "items")
    except Exception as error:
        name = span.op.name
        warn(f"the items function of {name} failed: {type(error).__name__}: {error}", topic=f"items of {name}")
        recorder.note(
            f"The items function of {name} failed on some calls, which count no items. "
            "It must take the call's arguments, self included, and return a number."
        )
