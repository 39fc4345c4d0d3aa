"""Folds runs of plain calls, which have nothing to record but a duration. Each function stops at the first other."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping

from pipeinstr.record.live_tree import Tree
from pipeinstr.record.native import native, share
from pipeinstr.record.span import Span
from pipeinstr.record.tally import Tally


def fold_children(spans: list[Span], first: int, inside: dict[Tally, int] | None) -> int:
    """Returns where it stopped. `inside` sums the time by path, for an iteration that is kept."""
    for at in range(first, len(spans)):
        span = spans[at]
        start = span.start
        end = span.end
        parent: Span = span.parent  # type: ignore[assignment]
        tally = parent.tally.children.get(span.op)
        if tally is None or end is None or span.call is not None or start < parent.mark or end > parent.limit:
            return at
        span.tally = parent.last_child = tally
        span.mark = start
        span.limit = parent.mark = end
        span.last_child = None
        took = end - start
        tally.durations.append(took)
        tally.latest.append(took)
        if inside is not None:
            inside[tally] += took
    return len(spans)


def fold_roots(
    roots: list[Span],
    first: int,
    trees: Mapping[str, Tree],
    new_key: Callable[[], int],
    fold_rest: Callable[[Span, int | None], None],
) -> tuple[int, int]:
    """Returns where it stopped, and how many children it folded itself. `fold_rest` gets a kept iteration's key."""
    for at in range(first, len(roots)):
        root = roots[at]
        end, tree = root.end, trees.get(root.phase)  # type: ignore[arg-type]
        if end is None or tree is None or root.call is not None or tree.unplaced is not None:
            return at, 0
        tally = tree.top.children.get(root.op)
        if tally is None:
            return at, 0
        root.tally = tree.last_outermost = tally
        root.phase = root.last_child = None
        root.mark = start = root.start
        root.limit = end
        if start < tally.first_start:
            tally.first_start = start
        if end > tally.last_end:
            tally.last_end = end
        took = end - start
        tally.durations.append(took)
        tally.latest.append(took)
        key = new_key()
        if key < tally.key_bar or took > tally.slow_bar:
            fold_rest(root, key)
        elif root.log:
            fold_rest(root, None)
    return len(roots), 0


if native is not None:
    share(Tally=Tally, Tree=Tree, deque_append=deque.append)
    fold_children, fold_roots = native.fold_children, native.fold_roots
