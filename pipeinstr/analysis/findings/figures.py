"""What makes the figures less than they seem: time that no step covers, and calls that failed."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.entries.pipelines import END_TO_END
from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.notes import how_to_sample
from pipeinstr.analysis.processes import wall_ns
from pipeinstr.analysis.wording import listed
from pipeinstr.model.roles import Role
from pipeinstr.model.stacks import NONE, OWN
from pipeinstr.model.tree import descend

UNTIMED = FindingKind("untimed", likely_saves=0)
ERRORS = FindingKind("errors", always_matters=True, needs_stages=False)

_UNTIMED_SHARE = 0.15
_ENOUGH_ITERATIONS = 3


def untimed(case: Case) -> Iterator[Finding]:
    pipeline, period = case.pipeline, wall_ns(case.pipeline)
    # With samples, all of a request is in rows, unless it took too little time for them.
    if pipeline.is_repeat or (pipeline.is_request and case.is_sampled):
        return
    other = pipeline.elapsed.stages["other"] - pipeline.elapsed.queue - pipeline.elapsed.delegated
    other -= pipeline.elapsed.of(pipeline.unplaced)
    remedy = "Time more of the code with @benchmark.timeit or INFER_BENCHMARK_TARGETS"
    remedy += "." if case.is_sampled else f", or {how_to_sample(case.run)}."
    if pipeline.steps and other - case.share(_own_ns(case)) >= _UNTIMED_SHARE:
        what = "Other outside the queue" if pipeline.queue_ns else "Other"
        seen = f"{what} is {other:.0%} of {END_TO_END} in {pipeline.name}: no timed step covers it."
        location = None if pipeline.entry is None else pipeline.entry.location
        yield Finding(UNTIMED, subject=pipeline.name, seen=seen, remedy=remedy, share=other, location=location)
    elif not (pipeline.is_loop or case.is_sampled) and pipeline.iters >= _ENOUGH_ITERATIONS and period:
        roots = (root for shard in case.run.shards for top in shard.trees.values() for root in top.children)
        covered = sum(
            root.total_ns for root in roots if root.role is not Role.BATCH or root.location not in pipeline.batches
        )
        if (between := 1 - covered / period) >= _UNTIMED_SHARE:
            seen = f"No timed call covers {between:.0%} of the time from the first iteration to the last."
            yield Finding(UNTIMED, subject=pipeline.name, seen=seen, remedy=remedy, share=None, location=None)


def errors(case: Case) -> Iterator[Finding]:
    failed = [(root, node) for root in case.outermost for node in descend([root]) if node.errors]
    if case.pipeline.is_request:  # a handler raises to give a 404 too
        route = case.outermost[0]
        if route.errors:
            inside = listed(node.name for _, node in failed if node is not route)
            raised_in = f" (raised in {inside})" if inside else ""
            seen = (
                f"{route.errors:,} of {route.calls:,} requests to {route.name} failed with a 5xx reply or an exception"
                f"{raised_in}, and are in the times."
            )
            yield case.finding(ERRORS, route, None, seen, remedy="")
    elif failed:
        names = listed(f"{node.name} ({node.errors:,} of {node.calls:,})" for _, node in failed)
        seen, remedy = (
            f"Calls that raised are in the times: {names}.",
            "Fix or filter the inputs to time successes alone.",
        )
        if all(node.role is Role.REMOTE for _, node in failed):
            seen, remedy = f"Calls that raised, or got a 429 or a 5xx reply, are in the times: {names}.", ""
        yield case.finding(ERRORS, failed[0][0], None, seen, remedy)


RULES = (untimed, errors)


def _own_ns(case: Case) -> float:
    """The time between a loop's timed calls in which samples found our own code."""
    own = 0.0
    ours = {site.stack for site in case.pipeline.sites.values()} if case.pipeline.is_loop else set()
    for whole in (shard.whole_run for shard in case.run.shards if shard.whole_run):
        for gap in whole.gaps:
            if all(site != NONE and whole.sites[site].stack in ours for site in gap.sites):
                in_ours = sum(seen.time_ns for seen in gap.seen if seen.stack and seen.stack[-1].function == OWN)
                own += gap.total_ns * in_ours / (sum(seen.time_ns for seen in gap.seen) or 1)
    return own
