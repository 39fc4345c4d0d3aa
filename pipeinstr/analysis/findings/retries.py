"""Remote calls that failed or were limited, and were made again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pipeinstr.analysis.entries.waits import is_waiting
from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.wording import counted, duration
from pipeinstr.model.labels import FAILED_REPLIES, PAUSE_AFTER_FAILURE_MS
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import Node, descend, walk

RETRIES = FindingKind("retries", is_about_its_row=True)

_LIMITED = ("429", "RESOURCE_EXHAUSTED")
_SHORTEST_PAUSE_NS = 10_000_000  # for each failure. With less, the program has mostly gone on to its next call
_NS_PER_MS = 1_000_000


def retries(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    paths = list(walk(case.outermost))
    failing = [path for path in paths if path[-1].role is Role.REMOTE and path[-1].errors]
    sleeps = [path for path in paths if path[-1].role is Role.RETRY]
    if not failing:
        return
    calls = [path[-1] for path in failing]
    failures = sum(call.errors for call in calls)
    paused_ns = _paused_ns(case, failures)
    if not (sleeps or paused_ns):
        return
    slept_ns = sum(path[-1].total_ns for path in sleeps) + paused_ns
    share = min(case.share_of(path[-1] for path in sleeps) + case.share(paused_ns), 1)
    worst = max(failing, key=lambda path: path[-1].errors)
    statuses = _statuses(calls)
    location, where = case.line_of_call(worst)
    seen = (
        f"{failures:,} of {counted(sum(call.calls for call in calls), 'remote call')} failed{where}, "
        f"mostly {worst[-1].name} ({_listed(statuses, failures)}). Sleeping before trying again took "
        f"{duration(slept_ns)}: {case.size(share)}."
    )
    if 2 * sum(statuses[status] for status in _LIMITED) >= failures:
        remedy = "The server limits the rate, so send fewer or larger requests, or have the limit raised."
    else:
        remedy = "Find out why the server fails, since more calls at once would not help."
    waits = sleeps or [(node,) for node, row in pipeline.sampled.items() if any(map(is_waiting, row.pieces))]
    longest = max(waits, key=lambda path: path[-1].total_ns, default=None)
    yield Finding(
        RETRIES,
        subject=worst[0].name,
        seen=seen,
        remedy=remedy,
        share=share,
        location=location,
        row_location=None if longest is None else pipeline.location_of(longest),
    )


RULES = (retries,)


def _paused_ns(case: Case, failures: int) -> float:
    """Between tries that no known client made: the time from a failure to the same call, as far as it was a wait."""
    paused = sum(node.counters.get(PAUSE_AFTER_FAILURE_MS, 0) for node in descend(case.outermost)) * _NS_PER_MS
    if case.pipeline.sampled:
        pieces = (piece for row in case.pipeline.sampled.values() for piece in row.pieces)
        paused = min(paused, sum(piece.time_ns for piece in pieces if is_waiting(piece)))
    return paused if paused >= _SHORTEST_PAUSE_NS * failures else 0


def _statuses(calls: list[Node]) -> Counter[str]:
    statuses: Counter[str] = Counter()
    for call in calls:
        for name, amount in call.counters.items():
            if name.startswith(FAILED_REPLIES):
                statuses[name.removeprefix(FAILED_REPLIES)] += round(amount)
    return statuses


def _listed(statuses: Counter[str], failures: int) -> str:
    parts = [f"{times:,} with {status}" for status, times in statuses.most_common()]
    if (others := failures - statuses.total()) > 0:
        parts.append(f"{others:,} with a timeout, a lost connection or another error")
    return ", ".join(parts)
