"""Judges whether a change made a program worse: in an entry point's time, tail or errors, or in a script's whole work.

One launch is one sample: its iterations share its luck, and are not independent. All the checks share one chance of a
false alarm, and so do all the looks of a test that may stop early.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from itertools import chain, pairwise
from statistics import fmean
from typing import NamedTuple

from pipeinstr.analysis.compare.changes import Change, Comparison, compare_entry, differences
from pipeinstr.analysis.compare.matching import Launch, Match, Matching, match
from pipeinstr.analysis.compare.printed import OutputDifference, output_difference
from pipeinstr.analysis.compare.ratios import Ratio, has_share_risen, ratio_of_means, ratio_of_pairs, with_drift
from pipeinstr.analysis.compare.whole_work import (
    LEAST_CHANGE_MS,
    START_UP,
    WHOLE_WORK,
    WholeWork,
    is_service,
    start_up_ms,
    tells_imports_from_work,
)
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.analysis.operations import percentile_ms
from pipeinstr.analysis.wording import listed
from pipeinstr.model.tree import path_name, walk

MEAN, P99, ERRORS, WORK = "mean", "p99", "errors", "work"
METRICS: dict[str, Callable[[Pipeline], float]] = {
    MEAN: lambda pipeline: pipeline.end_to_end_ns / pipeline.instances / NS_PER_MS,
    P99: lambda pipeline: percentile_ms(pipeline.latencies, 99) or 0.0,
}
FEWEST_PAIRS = 4
_RISK, _RISK_IN_PAIRS = 0.05, 0.025  # that an interval misses. Half of that is a false alarm
# Shares of that, where a script's whole work is judged. The entry points keep nearly all, and so their power. A little
# is left unused, since a stricter check that is looked at after every pair overspends its share.
_RISK_OF_ENTRIES, _RISK_OF_WHOLE_WORK = 0.9, 0.05
_SURE_OF_START_UP = 0.99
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
    """One figure of one entry point, or a script's whole work: ms, or for errors a share of the calls."""

    match: Match | None  # None for the whole work
    name: str  # of the entry point, or of the call path that raises
    metric: str
    base: float
    new: float
    ratio: Ratio
    confidence: float
    verdict: Verdict
    is_main: bool
    threshold: float = 0
    is_faster: bool = False
    may_be_drift: bool = False  # it would be slower, had the sides taken turns

    @property
    def looks_slower(self) -> bool:
        return self.new > (1 + self.threshold) * self.base

    @property
    def looks_much_faster(self) -> bool:
        """By so much that more launches are likely to show it."""
        return self.base > (1 + 2 * self.threshold) * self.new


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
    def whole_work(self) -> WholeWork | None:
        """None unless it is judged."""
        is_asked_for = MEAN in self.rules.metrics or not self.matching.matches
        if is_asked_for and self._tells_imports_from_work and not any(map(is_service, (*self.base, *self.new))):
            return WholeWork(self.base, self.new, self.matching.matches)
        return None

    @cached_property
    def start_up(self) -> Change | None:
        """It is reported, and never judged."""
        if not self._tells_imports_from_work:
            return None
        base, new = ([start_up_ms(launch) for launch in side] for side in (self.base, self.new))
        return Change(START_UP, fmean(base), fmean(new), self.rules.ratio_of(base, new))

    @property
    def has_start_up_changed(self) -> bool:
        if self.start_up is None or abs(self.start_up.contribution) < LEAST_CHANGE_MS:
            return False
        base, new = ([start_up_ms(launch) for launch in side] for side in (self.base, self.new))
        if min(len(base), len(new)) > 1 and (min(base) > max(new) == 0 or min(new) > max(base) == 0):
            return True  # there is no ratio to nothing
        ratios = (self._ratios(*sides, _SURE_OF_START_UP)[1] for sides in ((base, new), (new, base)))
        return any(verdict_on(ratio, self.rules.threshold) is Verdict.SLOWER for ratio in ratios)

    @cached_property
    def output_difference(self) -> OutputDifference | None:
        base, new = ([one.printed for one in side if one.printed is not None] for side in (self.base, self.new))
        return output_difference(base, new)

    @cached_property
    def checks(self) -> list[Check]:
        """Those of the main entry points first. Raises ValueError if there is nothing to compare."""
        if self.whole_work is None:
            if not self.matching.matches:
                raise ValueError("some launches have no timed call, and the others are not of a script under auto")
            return self._entry_checks(1)
        if not self.matching.matches:
            return [self._check_whole_work(self.whole_work, confidences(1, self.rules)[0])]
        confidence = confidences(1, self.rules, _RISK_OF_WHOLE_WORK)[0]
        return [*self._entry_checks(_RISK_OF_ENTRIES), self._check_whole_work(self.whole_work, confidence)]

    @property
    def deciding(self) -> Check:
        """The first that fails; or else that keeps the gate from passing; or else that is faster; or else the first."""
        failing = (check for check in self.checks if check.verdict.fails)
        unclear = (check for check in self.checks if check.verdict is Verdict.INCONCLUSIVE and _must_pass(check))
        faster = (check for check in self.checks if check.is_faster)
        return next(chain(failing, unclear, faster, self.checks))

    @property
    def verdict(self) -> Verdict:
        return self.deciding.verdict

    @property
    def is_faster(self) -> bool:
        return self.deciding.is_faster

    @property
    def is_clear(self) -> bool:
        """Whether to make no more launches. A lesser check that looks worse has to be settled too, as has a gain."""

        def is_open(check: Check) -> bool:
            if check.metric == ERRORS:
                return check.new > _MORE_ERRORS * check.base
            if self.skips_model(check):
                return False
            if check.verdict is Verdict.INCONCLUSIVE:
                return check.is_main or check.looks_slower
            return check.is_main and check.looks_much_faster and not self.is_faster

        return len(self.base) >= FEWEST_PAIRS and (self.verdict.fails or not any(map(is_open, self.checks)))

    def skips_model(self, check: Check) -> bool:
        """Whether the new side may be quick only because it no longer does the work."""
        if check.match is None:
            return not self.matching.matches and bool(self.matching.removed)
        return check.match.skips_model

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """In detail: the main entry points, and any other that is slower or gives the verdict."""
        shown = [check.match for check in self.checks if check.verdict is Verdict.SLOWER or check is self.deciding]
        return [self.comparison_of(found) for found in self.matching.matches if found.is_main or found in shown]

    def comparison_of(self, found: Match) -> Comparison:
        return compare_entry(found, self.rules.ratio_of)

    @property
    def warnings(self) -> list[str]:
        runs = [[launch.run for launch in side] for side in (self.base, self.new)]
        warnings = list(differences(runs[0], runs[1], next(iter(self.matching.matches), None)))
        for side, names in (("base", self.matching.removed), ("new side", self.matching.added)):
            if names:
                warnings.append(f"Not compared, since only the {side} has it: {listed(names)}.")
        if skipping := [found.name for found in self.matching.matches if found.skips_model]:
            warnings.append(f"These requests ran a model in the base, and run none now: {listed(skipping)}.")
        ids = [{shard.id for run in side for shard in run.shards} for side in runs]
        if ids[0] & ids[1]:
            warnings.append("Warning: some launches are on both sides. Check the two paths.")
        tails = [check.match for check in self.checks if check.match and check.metric == P99]
        if short := [m.name for m in tails if any(p.latencies.count < _ENOUGH_FOR_P99 for p in (*m.base, *m.new))]:
            warnings.append(f"With under {_ENOUGH_FOR_P99} iterations, p99 is the slowest one: {listed(short)}.")
        if not self._tells_imports_from_work and any(run.auto for side in runs for run in side):
            warnings.append("Only entry points are judged: the whole work needs launches with samples and no trace.")
        return warnings

    @cached_property
    def _tells_imports_from_work(self) -> bool:
        return all(map(tells_imports_from_work, (*self.base, *self.new)))

    def _entry_checks(self, share_of_risk: float) -> list[Check]:
        times = [(found, metric) for found in self.matching.matches for metric in self.rules.metrics]
        errors = [(found, *counts) for found in self.matching.matches for counts in _error_counts(found)]
        first, *others = confidences(len(times) + len(errors), self.rules, share_of_risk)
        checks = [self._check_entry(*times[0], first), *(self._check_entry(*its, others[0]) for its in times[1:])]
        for found, name, *sides in errors:
            base, new = (sum(errors for errors, _ in side) / sum(calls for _, calls in side) for side in sides)
            is_more = new > _MORE_ERRORS * base and has_share_risen(sides[0], sides[1], others[0])
            verdict = Verdict.MORE_ERRORS if is_more else Verdict.SAME_OR_FASTER
            ratio = Ratio(new / base if base else None)
            checks.append(Check(found, name, ERRORS, base, new, ratio, others[0], verdict, found.is_main))
        return checks

    def _check_entry(self, found: Match, metric: str, confidence: float) -> Check:
        base, new = ([METRICS[metric](pipeline) for pipeline in side] for side in (found.base, found.new))
        return self._check_time(found, metric, base, new, confidence, self.rules.threshold)

    def _check_whole_work(self, work: WholeWork, confidence: float) -> Check:
        threshold = max(self.rules.threshold, LEAST_CHANGE_MS / (fmean(work.base) or 1))
        check = self._check_time(None, WORK, work.base, work.new, confidence, threshold)
        # With other instances it has the benefit of the doubt, which is no gain.
        return check._replace(is_faster=check.is_faster and work.has_same_instances)

    def _check_time(
        self, found: Match | None, metric: str, base: list[float], new: list[float], confidence: float, threshold: float
    ) -> Check:
        ratio, widened = self._ratios(base, new, confidence)
        verdict = verdict_on(ratio, threshold)
        may_be_drift = verdict is Verdict.SLOWER and verdict_on(widened, threshold) is not Verdict.SLOWER
        check = Check(
            found,
            WHOLE_WORK if found is None else found.name,
            metric,
            fmean(base),
            fmean(new),
            ratio,
            confidence,
            Verdict.INCONCLUSIVE if may_be_drift else verdict,
            is_main=not self.matching.matches if found is None else found.is_main,
            threshold=threshold,
            is_faster=_is_gain(ratio, threshold) and _is_gain(widened, 0),
            may_be_drift=may_be_drift,
        )
        if self.skips_model(check) and not check.verdict.fails:
            return check._replace(verdict=Verdict.INCONCLUSIVE, is_faster=False)
        return check

    def _ratios(self, base: list[float], new: list[float], confidence: float) -> tuple[Ratio, Ratio]:
        """The ratio as measured, and with the wider interval that has to leave out 1 before a change is claimed."""
        ratio = self.rules.ratio_of(base, new, confidence)
        return ratio, ratio if self.took_turns else with_drift(ratio, base, new)


def _must_pass(check: Check) -> bool:
    """A lesser check that is merely noisy lets the gate pass."""
    return check.is_main or check.may_be_drift or (check.metric == WORK and check.looks_slower)


def _is_gain(ratio: Ratio, threshold: float) -> bool:
    return ratio.high is not None and ratio.high * (1 + threshold) < 1


def confidences(checks: int, rules: Rules, share_of_risk: float = 1) -> list[float]:
    """The first check gets half of the risk, and the rest share the other half."""
    looks = max(rules.max_pairs - FEWEST_PAIRS + 1, 1)
    # Successive looks share most of their data, so n of them are like about 1 + 2 ln n that are independent.
    risk = share_of_risk * (_RISK_IN_PAIRS / (1 + 2 * math.log(looks)) if rules.max_pairs else _RISK)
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
