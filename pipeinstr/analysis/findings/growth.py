"""A row that takes steadily longer from pass to pass, as when results are joined in the loop.

Only timed calls are kept with their times. The time between them is known as a whole, and is put down to a sampled row
only where no other could hold it.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean, median

from pipeinstr.analysis.findings.case import Case, short
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.findings.samples import RowSample, by_location, count_of, time_in
from pipeinstr.analysis.findings.statements import joins_to_itself
from pipeinstr.analysis.wording import duration
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.roles import Role
from pipeinstr.model.sample import Iteration
from pipeinstr.model.stacks import ENOUGH_SAMPLES
from pipeinstr.model.tree import Node, descend, walk

GROWS = FindingKind("grows", is_about_its_row=True)

_STRETCHES, _FEWEST_CALLS = 5, 20  # the run is cut into stretches with equally many calls
_SHARE, _RATIO = 0.1, 1.5
_A_STEP_UP, _A_DIP = 0.08, 0.1  # of the whole rise
_HOLDS_IT = 0.7  # of the added time, for a row to be the one that grows
_MOSTLY = 0.5
_JOINS = re.compile(
    r"\b(np|numpy|jnp|torch|tf|pd|pandas|pl|sp|sparse|scipy\.sparse)\.(append|concat\w*|cat|[vhd]stack|row_stack|insert|r_)\b"
    r"|\._append$|^(?P<joined>[\w.]+) = (?P=joined) \+ |\.loc\[len\("
)


def grows(case: Case) -> Iterator[Finding]:
    measured = list(_measured_growth(case))
    yield from measured or _joins_in_the_source(case)


RULES = (grows,)


def _joins_in_the_source(case: Case) -> Iterator[Finding]:
    """For where the times show nothing: a noisy machine, few passes, or no timed call."""
    for samples in by_location(sample for sample in case.samples if _joins(sample)):
        largest, share = samples[0], case.share(time_in(samples))
        place = largest.your_place
        is_large = share >= _SHARE and count_of(samples) >= ENOUGH_SAMPLES and case.pipeline.iters >= _STRETCHES
        if is_large and place is not None and joins_to_itself(case.run, place):
            seen = (
                f"{place.text} at {short(place.location)} copies all the earlier results in each pass, and so takes "
                f"steadily longer: {case.size(share)}."
            )
            remedy = "Keep the results in a list, and join them once at the end."
            yield Finding(
                GROWS,
                subject=place.text,
                seen=seen,
                remedy=remedy,
                share=share,
                location=place.location,
                row_location=largest.row_location,
            )


def _measured_growth(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    if pipeline.peak_concurrency > 1:  # calls that run at once slow each other as the load rises
        return
    stages = pipeline.staging.stages
    own = {node: times for root in case.outermost for node, times in _own_times(root).items()}
    # Inputs that are sorted by size, or a machine that fills up, slow the model too.
    models = [times for node, times in own.items() if stages.get(node) == INFERENCE]
    do_all_grow = any(_rises_steadily(times) or min(times[-2:]) > _RATIO * max(times[:2]) for times in models)
    series = {node: times for node, times in own.items() if node.role in (Role.STEP, Role.HANDLER)}
    series = {node: times for node, times in series.items() if stages.get(node) != INFERENCE}
    if case.is_written_loop and pipeline.entry is not None and not pipeline.idle_ns:
        series[pipeline.entry] = _between_calls(case, own)
    for node, times in series.items():
        added_ns = sum(time - times[0] for time in times)
        if _rises_steadily(times) and case.share(added_ns) >= _SHARE:
            yield from _finding(case, node, added_ns, times[-1] - times[0], do_all_grow)


def _finding(case: Case, node: Node, added_ns: float, rise_ns: float, do_all_grow: bool) -> Iterator[Finding]:
    pipeline = case.pipeline
    rows = [child for child in node.children if child in pipeline.sampled] or [node]
    rows = [row for row in rows if row.own_ns >= _HOLDS_IT * added_ns and row is not pipeline.entry]
    rows = [row for row in rows if row not in pipeline.sampled or (pipeline.sampled[row].waiting or 0) < _MOSTLY]
    joins = [sample for sample in case.samples if sample.node in rows and _joins(sample)]
    if time_in(joins) >= _MOSTLY * added_ns:
        largest = by_location(joins)[0][0]
        row, location = largest.node, largest.location
        remedy = "If it joins each result to all the earlier ones, keep them in a list, and join them once at the end."
    elif len(rows) == 1 and not do_all_grow:
        row, location = rows[0], ""
        remedy = "Unless its inputs get larger, look there for something that gains an item in each pass, and is "
        remedy += "copied or searched whole."
    else:
        return
    row_location = next(pipeline.location_of(path) for path in walk(pipeline.roots) if path[-1] is row)
    name = pipeline.sampled[row].name if row in pipeline.sampled else row.name
    location, share = location or row_location, case.share(min(added_ns, row.own_ns))
    seen = (
        f"{name} at {short(location)} takes steadily longer: {duration(rise_ns * _STRETCHES / pipeline.iters)} more in "
        f"each of the last passes than in the first ones. That adds {case.size(share)}."
    )
    yield Finding(
        GROWS, subject=name, seen=seen, remedy=remedy, share=share, location=location, row_location=row_location
    )


def _joins(sample: RowSample) -> bool:
    place = sample.your_place
    return place is not None and bool(_JOINS.search(place.text))


def _rises_steadily(times: Sequence[float]) -> bool:
    """One jump is no growth."""
    if not times or times[-1] < _RATIO * times[0] or times[-1] <= times[0]:
        return False
    rise = times[-1] - times[0]
    steps = [(later - earlier) / rise for earlier, later in pairwise(times)]
    return min(steps) >= -_A_DIP and sum(step >= _A_STEP_UP for step in steps) >= len(steps) - 1


def _kept_calls(root: Node) -> list[Iteration]:
    """Those of one process, in order. They are a uniform sample, so each stretch of them stands for as many calls."""
    kept = [call for call in root.sample.uniform if not call.cold] if root.sample else []
    if len(kept) < _FEWEST_CALLS:
        return []
    [(shard, count)] = Counter(call.shard for call in kept).most_common(1)
    if count < _FEWEST_CALLS:
        return []
    return sorted((call for call in kept if call.shard == shard), key=lambda call: call.start_ns)


def _stretches(values: Sequence[float]) -> list[Sequence[float]]:
    ends = [len(values) * number // _STRETCHES for number in range(_STRETCHES + 1)]
    return [values[start:end] for start, end in pairwise(ends)]


def _own_times(root: Node) -> dict[Node, list[float]]:
    """For each timed call in and below `root`, its own time in each stretch, as if all had taken the median."""
    calls = [call.own_ns() for call in _kept_calls(root)]
    found = {}
    for node in descend([root]) if calls else ():
        if node.id:
            times = [call.get(node.id, 0) for call in calls]
            found[node] = [median(stretch) * root.iters / _STRETCHES for stretch in _stretches(times)]
    return found


def _between_calls(case: Case, own: dict[Node, list[float]]) -> list[float]:
    """A loop's time in each stretch that is in no timed call."""
    pacer = case.pipeline.pacer
    calls = _kept_calls(pacer)
    if not calls:
        return []
    periods = [later.start_ns - earlier.start_ns for earlier, later in pairwise(calls)]
    processes = len(case.pipeline.parts) or 1
    # Where only some calls were kept, a chance number of passes lies between two, and only the mean says anything.
    is_whole = pacer.sample is not None and len(pacer.sample.uniform) >= pacer.iters
    typical = median if is_whole else fmean
    totals = [typical(stretch) * len(calls) * processes / _STRETCHES for stretch in _stretches(periods)]
    return [max(total - sum(times[at] for times in own.values()), 0) for at, total in enumerate(totals)]
