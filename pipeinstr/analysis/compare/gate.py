"""Judges whether a change made a program worse: in any entry point's time or tail, or in its share of errors.

One launch is one sample: its iterations share its luck, and are not independent. All the checks share one chance of a
false alarm, and so do all the looks of a test that may stop early.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from pipeinstr.analysis.compare.changes import Comparison, compare_entry, differences
from pipeinstr.analysis.compare.matching import Launch, Match, Matching, match
from pipeinstr.analysis.compare.ratios import Ratio, has_share_risen, ratio_of_means, ratio_of_pairs, with_drift
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.analysis.wording import listed
from pipeinstr.model.tree import path_name, walk

MEAN, P99, ERRORS = "mean", "p99", "errors"
METRICS: dict[str, Callable[[Pipeline], float]] = {
    MEAN: lambda pipeline: pipeline.end_to_end_ns / pipeline.instances / NS_PER_MS,
    P99: lambda pipeline: percentile_ms(pipeline.latencies, 99) or 0.0,
}
FEWEST_PAIRS = 4
_RISK, _RISK_IN_PAIRS = 0.05, 0.025  # that an interval misses. Half of that is a false alarm
_ENOUGH_FOR_P99 = 100
_MORE_ERRORS = 1.05  # times the base's share. The threshold is for time, and must not let errors through


class Verdict(Enum):
    SAME_OR_FASTER = "same or faster"
    SLOWER = "slower"
    MORE_ERRORS = "more errors"
    INCONCLUSIVE = "inconclusive"

    @property
    def fails(self) -> bool:
        return self in (Verdict.SLOWER, Verdict.MORE_ERRORS)


class Rules(NamedTuple):
    threshold: float = 0.05  # the slowdown that matters, as a fraction
    metrics: tuple[str, ...] = (MEAN,)
    max_pairs: int = 0  # if the launches were made in pairs, and judged after each

    @property
    def ratio_of(self) -> Callable[..., Ratio]:
        return ratio_of_pairs if self.max_pairs else ratio_of_means


class Check(NamedTuple):
    """One figure of one entry point: ms, or for errors a share of the calls."""

    match: Match
    name: str  # of the entry point, or of the call path that raises
    metric: str
    base: float
    new: float
    ratio: Ratio
    confidence: float
    verdict: Verdict
    with_drift: Ratio | None = None  # the wider interval that has to show a change, if the sides did not take turns


class _CallCounts(NamedTuple):
    name: str
    stage: str | None
    errors: int
    calls: int


@dataclass
class Gate:
    base: Sequence[Launch]
    new: Sequence[Launch]
    rules: Rules

    @cached_property
    def matching(self) -> Matching:
        return match(self.base, self.new, bool(self.rules.max_pairs))

    @cached_property
    def took_turns(self) -> bool:
        """Whether the sides' launches alternated, so that a drift of the machine reached both alike."""
        if self.rules.max_pairs:
            return True
        starts = sorted((launch.run.started_ns, at) for at, side in enumerate((self.base, self.new)) for launch in side)
        turns = sum(earlier != later for (_, earlier), (_, later) in pairwise(starts))
        return turns >= max(len(self.base), len(self.new), 2)

    @cached_property
    def checks(self) -> list[Check]:
        """Those of the main entry points first."""
        times = [(found, metric) for found in self.matching.matches for metric in self.rules.metrics]
        errors = [(found, *counts) for found in self.matching.matches for counts in _error_counts(found)]
        first, *others = confidences(len(times) + len(errors), self.rules)
        checks = [self._check_time(*times[0], first), *(self._check_time(*its, others[0]) for its in times[1:])]
        for found, name, *sides in errors:
            base, new = (sum(errors for errors, _ in side) / sum(calls for _, calls in side) for side in sides)
            is_more = new > _MORE_ERRORS * base and has_share_risen(sides[0], sides[1], others[0])
            verdict = Verdict.MORE_ERRORS if is_more else Verdict.SAME_OR_FASTER
            checks.append(
                Check(found, name, ERRORS, base, new, Ratio(new / base if base else None), others[0], verdict)
            )
        return checks

    @property
    def deciding(self) -> Check:
        """The first that fails; or else one of a main entry point that is inconclusive; or else the first."""
        unclear = (check for check in self.checks if check.match.is_main and check.verdict is Verdict.INCONCLUSIVE)
        return next((check for check in self.checks if check.verdict.fails), None) or next(unclear, self.checks[0])

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict

    @property
    def is_clear(self) -> bool:
        """Whether to make no more launches. A lesser entry point that looks worse has to be settled too."""

        def is_open(check: Check) -> bool:
            if check.metric == ERRORS:
                return check.new > _MORE_ERRORS * check.base
            matters = check.match.is_main or check.new > (1 + self.rules.threshold) * check.base
            return matters and check.verdict is Verdict.INCONCLUSIVE and not check.match.skips_model

        return len(self.base) >= FEWEST_PAIRS and (self.verdict.fails or not any(map(is_open, self.checks)))

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """In detail: the main entry points, and any other that is slower."""
        slower = [check.match for check in self.checks if check.verdict is Verdict.SLOWER]
        return [self.comparison_of(found) for found in self.matching.matches if found.is_main or found in slower]

    def comparison_of(self, found: Match) -> Comparison:
        return compare_entry(found, self.rules.ratio_of)

    @property
    def warnings(self) -> list[str]:
        runs = [[launch.run for launch in side] for side in (self.base, self.new)]
        warnings = list(differences(runs[0], runs[1], self.matching.matches[0]))
        for side, names in (("base", self.matching.removed), ("new side", self.matching.added)):
            if names:
                warnings.append(f"Not compared, since only the {side} has it: {listed(names)}.")
        if skipping := [found.name for found in self.matching.matches if found.skips_model]:
            warnings.append(f"These requests ran a model in the base, and run none now: {listed(skipping)}.")
        ids = [{shard.id for run in side for shard in run.shards} for side in runs]
        if ids[0] & ids[1]:
            warnings.append("Warning: some launches are on both sides. Check the two paths.")
        tails = [check.match for check in self.checks if check.metric == P99]
        if short := [m.name for m in tails if any(p.latencies.count < _ENOUGH_FOR_P99 for p in (*m.base, *m.new))]:
            warnings.append(f"With under {_ENOUGH_FOR_P99} iterations, p99 is the slowest one: {listed(short)}.")
        return warnings

    def _check_time(self, found: Match, metric: str, confidence: float) -> Check:
        base, new = ([METRICS[metric](pipeline) for pipeline in side] for side in (found.base, found.new))
        ratio = self.rules.ratio_of(base, new, confidence)
        verdict = verdict_on(ratio, self.rules.threshold)
        widened = None if self.took_turns else with_drift(ratio, base, new)
        if verdict is Verdict.SLOWER and widened is not None:
            verdict = verdict_on(widened, self.rules.threshold)
        if found.skips_model and not verdict.fails:
            verdict = Verdict.INCONCLUSIVE
        return Check(found, found.name, metric, fmean(base), fmean(new), ratio, confidence, verdict, widened)


def confidences(checks: int, rules: Rules) -> list[float]:
    """The first check gets half of the risk, and the rest share the other half."""
    looks = max(rules.max_pairs - FEWEST_PAIRS + 1, 1)
    # Successive looks share most of their data, so n of them are like about 1 + 2 ln n that are independent.
    risk = _RISK_IN_PAIRS / (1 + 2 * math.log(looks)) if rules.max_pairs else _RISK
    return [1 - risk] if checks == 1 else [1 - risk / 2, *[1 - risk / 2 / (checks - 1)] * (checks - 1)]


def verdict_on(ratio: Ratio, threshold: float) -> Verdict:
    if ratio.estimate is None or ratio.low is None or ratio.high is None:
        return Verdict.INCONCLUSIVE
    if ratio.low > 1 and ratio.estimate > 1 + threshold:
        return Verdict.SLOWER
    return Verdict.SAME_OR_FASTER if ratio.high <= 1 + threshold else Verdict.INCONCLUSIVE


def _error_counts(found: Match) -> Iterator[tuple[str, list[tuple[int, int]], list[tuple[int, int]]]]:
    """For each call path that raises on the new side and has a match in the base: each launch's errors and calls.

    Inner paths count too, since a program that catches an error and skips the work only looks faster.
    """
    base, new = ([_calls_by_path(pipeline) for pipeline in side] for side in (found.base, found.new))
    before, after = ({path: calls for launch in side for path, calls in launch.items()} for side in (base, new))
    gone = [path for path in before if path not in after]
    for path in dict.fromkeys(path for launch in new for path, calls in launch.items() if calls.errors):
        moved = [old for old in before if before[old].name == after[path].name]
        renamed = [old for old in gone if before[old].stage == after[path].stage]
        if earlier := [path] if path in before else moved or renamed:
            old = max(earlier, key=lambda old: before[old].errors / before[old].calls)  # the benefit of the doubt
            counts = [
                [(launch[its].errors, launch[its].calls) for launch in side if its in launch]
                for side, its in ((base, old), (new, path))
            ]
            yield " > ".join(filter(None, (found.name, path))), counts[0], counts[1]


def _calls_by_path(pipeline: Pipeline) -> dict[str, _CallCounts]:
    paths = {path_name(path): path[-1] for path in walk(pipeline.steps) if path[-1] not in pipeline.sampled}
    paths = paths if pipeline.entry is None else {"": pipeline.entry} | paths
    return {
        path: _CallCounts(node.name, pipeline.staging.stages.get(node), node.errors, node.calls)
        for path, node in paths.items()
        if node.calls
    }
