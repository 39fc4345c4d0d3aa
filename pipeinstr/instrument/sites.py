"""A site is a place where an operation is timed. This holds what the user asked of it, and the core's rules for it."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from pipeinstr.common.interrupts import raise_if_interrupt
from pipeinstr.common.stderr import warn
from pipeinstr.instrument import generators
from pipeinstr.model.amounts import as_amount
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.tree import UNKNOWN_LOCATION
from pipeinstr.record import core
from pipeinstr.record.core import Span
from pipeinstr.record.paths import Path, operation
from pipeinstr.record.recorder import Recorder

Items = float | Callable[..., Any] | None
Prepare = Callable[[Span, tuple[Any, ...], dict[str, Any]], None]


@dataclass(frozen=True)
class Options:
    name: str | None = None
    is_read_operation: bool = False
    stage: str | None = None
    items: Items = None
    is_automatic: bool = False  # not the user's doing, so STRICT lets it be
    target: str | None = None  # the entry of INFER_BENCHMARK_TARGETS, or the adapter's hook, that asked for it
    role: Role = Role.STEP
    form: Form = Form.CALL

    def over(self, earlier: Options) -> Options:
        """These options, with their gaps filled from an earlier decoration of the same code."""
        return Options(
            self.name,
            self.is_read_operation or earlier.is_read_operation,
            self.stage or earlier.stage,
            earlier.items if self.items is None else self.items,
            target=self.target or earlier.target,
        )


class Site(core.Site):
    """`options.name` must be set."""

    may_be_renamed = False  # a running call of it may yet turn out to be another site's
    is_frameworks = False  # a web framework's own step, such as parsing a request
    adopts_any_iterator = False  # or else only generators and coroutines are timed past the function's return

    def __init__(self, recorder: Recorder, location: str, options: Options, prepare: Prepare | None = None) -> None:
        self.recorder, self.options, self.prepare = recorder, options, prepare
        self.op = operation(str(options.name), location, options.stage)
        is_hook = options.target or options.is_automatic
        self.key = (self.op, options.target, options.is_automatic) if is_hook else self.op
        self.role, self.form = options.role, options.form
        self.is_request = self.role is Role.REQUEST
        if callable(options.items):
            self.items_function = options.items
            recorder.sites_with_items_function.add(self)
            self.form = Form.CALL_WITH_ITEMS if options.form is Form.CALL else options.form
        elif options.items is not None:
            self.items = as_amount(options.items, "items")

    def __reduce__(self) -> tuple[Any, ...]:
        return Site, (self.recorder, self.op.location, self.options, self.prepare)

    def drop_items_function(self) -> None:
        self.items_function, self.options = None, replace(self.options, items=None)

    def is_timed_under(self, path: Path) -> bool:
        """Asked before the site's first call under `path`. A call directly inside the same operation is part of it."""
        self.recorder.mark_fired(self.options.target)
        if path.op is self.op and path.depth:
            return False
        if self.recorder.config.strict and path.depth > 1 and not self.options.is_automatic:
            raise RuntimeError(
                f"Nested calls detected: {self.op.name} was called inside {path.op.name}. "
                "Time only one of the two, or unset INFER_BENCHMARK_STRICT."
            )
        return True

    def before_outermost(self, span: Span) -> None:
        """Asked before the phase of an outermost call is chosen, where that is not always the same."""
        if self.form is Form.BLOCK and self.recorder.config.iters:
            self.recorder.note(
                f"INFER_BENCHMARK_ITERS cannot repeat the span {self.op.name}, so it ran once each time. "
                "Move the block into a timed function."
            )

    def take_items(self, span: Span, items: object, error: BaseException | None) -> None:
        """Take what the items function returned or raised."""
        try:
            if error is not None:
                raise error
            span.items = as_amount(items, "items")
        except Exception as failure:
            raise_if_interrupt(failure)
            name = self.op.name
            warn(f"the items function of {name} failed: {type(failure).__name__}: {failure}", topic=f"items of {name}")
            self.recorder.note(
                f"The items function of {name} failed on some calls, which count no items. "
                "It must take the call's arguments, self included, and return a number."
            )

    def take_result(self, span: Span, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What the caller gets for `result`: if its work is still to come, a stand-in that times that work."""
        if generators.is_lazy(result, self.adopts_any_iterator):
            return generators.adopt(span, result, (*args, *kwargs.values()))
        return result

    def stepper(self, iterator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> generators.Stepper | None:
        """Drives and times the generator that a call with these arguments made. None if that call is not timed."""
        span = self.open(args, kwargs)
        return None if span is None else generators.stream(span, iterator, (*args, *kwargs.values()))

    def current_span(self) -> Span | None:
        return self.recorder.current_span()

    def note_if_outlived(self, outer: Span | None) -> None:
        """A recursive call counts as part of the outer one, which does not hold for a task that goes on after it."""
        if outer is not None and outer.site.op is self.op and outer.has_ended:
            self.recorder.note(
                f"{self.op.name} started itself as a task that outlived it, and the time after its end is left out. "
                "Start the task under another name."
            )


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
