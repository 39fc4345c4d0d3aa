"""Leads the trials once the program has ended: which come first, how long each may take, and what is left out."""

from __future__ import annotations

import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from pipeinstr.common import stderr
from pipeinstr.common.interrupts import ignoring
from pipeinstr.common.unpatched import time
from pipeinstr.model.trials import COMBINED, FAILED, SKIPPED, Trial
from pipeinstr.record.recorder import Recorder
from pipeinstr.tune.keeper import KeptCall
from pipeinstr.tune.plan import Plan

_FEWEST_SECONDS = 0.5  # with less left, no trial is begun
_PLANNING_S = 60
_LIMIT_SHARE, _SLOW_LIMIT_SHARE = 0.25, 0.6  # of the budget, for one trial
_LIMIT_PASSES = 20  # or this many times what the unchanged calls take, if that is longer
_BUDGET_ENDED = "the budget ran out: raise it with --budget"
_INTERRUPTED = "tune was interrupted"


def run_trials(recorder: Recorder, kept: list[KeptCall], own_files: tuple[bytes, bytes, bytes]) -> list[Trial]:
    """`own_files` are this process's journal, rows and samples."""
    if not kept:
        stderr.warn(
            "tune found no call to replay. It knows torch, transformers, sentence-transformers, onnxruntime, "
            "scikit-learn, XGBoost and LightGBM, in the program's first process."
        )
        return []
    if not hasattr(os, "fork"):
        stderr.warn("tune needs a system that can fork a process, such as Linux.")
        return []
    with ignoring(Exception):  # Python would hold the program's last lines back until the trials are over
        sys.stdout.flush()
    with tempfile.TemporaryDirectory(prefix="pipeinstr-tune-", ignore_cleanup_errors=True) as folder:
        return _Session(recorder, kept, folder).run(own_files)


class _Session:
    def __init__(self, recorder: Recorder, kept: list[KeptCall], folder: str) -> None:
        from pipeinstr.tune import isolation  # which needs Unix

        self._isolation = isolation.Isolation(recorder, folder)
        self._kept = kept
        self._budget_s = recorder.config.tune_budget
        self._deadline = 0.0
        self._trials: dict[int, list[Trial]] = {}  # by the call's place in `kept`

    def run(self, own_files: tuple[bytes, bytes, bytes]) -> list[Trial]:
        with self._isolation.catching_signals():
            stderr.write(f"pipeinstr: trying remedies for up to {self._budget_s:g} s. Ctrl-C keeps what is measured.\n")
            self._deadline = time.monotonic() + self._budget_s
            plans = self._plan(own_files)
            for plan in plans:
                self._check(plan)
            # What is quick to set up comes first for every call, so that a short budget still gives a set to use.
            for plan in plans:
                self._try_together(plan, [code for code in plan.remedies if code not in plan.slow_remedies])
            for plan in plans:
                for code in plan.slow_remedies:
                    self._try_together(plan, [code])
            stderr.show_status("")
        return [trial for plan in plans for trial in _with_combined_last(self._trials[plan.call])]

    def _plan(self, own_files: tuple[bytes, bytes, bytes]) -> list[Plan]:
        from pipeinstr.tune.isolation import Failed, Interrupted, OutOfTime

        try:
            job = _job("make_plans", self._kept, own_files, self._budget_s)
            plans = [Plan(**fields) for fields in self._isolation.run(job, _PLANNING_S)]
        except (Failed, Interrupted, OutOfTime) as error:
            stderr.warn(f"tune could not choose the calls to replay: {str(error) or type(error).__name__}")
            return []
        if not plans:
            stderr.warn("tune replayed nothing, since no call of a model that it knows takes a tenth of the work.")
        for plan in plans:
            self._trials[plan.call] = [self._untried(plan, code, SKIPPED, why) for code, why in plan.skipped.items()]
        return plans

    def _check(self, plan: Plan) -> None:
        """Replay the call unchanged, to learn how long it takes and whether it repeats itself."""
        if not plan.remedies:
            return
        outcome = self._attempt(plan, "the unchanged call", "check_call", self._budget_s / 2)
        if isinstance(outcome, Trial):
            is_failure = outcome.status == FAILED
            plan.refusal = (
                f"the unchanged call could not be replayed: {outcome.reason}" if is_failure else outcome.reason
            )
        else:
            vars(plan).update(outcome)

    def _try_together(self, plan: Plan, codes: list[str]) -> None:
        """Each alone, and then the best set again if one of these could join it."""
        trials = self._trials[plan.call]
        new = [self._try(plan, code, "try_remedy", code) for code in codes]
        trials += new
        if any(trial.is_recommended for trial in new):
            singles = [trial for trial in trials if trial.code != COMBINED]
            measured = self._try(plan, COMBINED, "try_combined", singles)
            candidates = [trial for trial in (*trials, measured) if trial.is_recommended]
            best = max(candidates, key=lambda trial: trial.gain or 0).as_combined()
            best.is_cut_short = measured.is_cut_short or measured.status == FAILED
            trials[:] = [*singles, best]

    def _try(self, plan: Plan, code: str, job: str, argument: Any) -> Trial:
        if plan.refusal:
            return self._untried(plan, code, SKIPPED, plan.refusal)
        is_slow = code in plan.slow_remedies or code == COMBINED
        limit_s = self._budget_s * (_SLOW_LIMIT_SHARE if is_slow else _LIMIT_SHARE)
        outcome = self._attempt(plan, code, job, max(limit_s, _LIMIT_PASSES * plan.pass_s), argument)
        if isinstance(outcome, Trial):
            return outcome
        return Trial(**outcome)

    def _attempt(self, plan: Plan, code: str, job: str, limit_s: float, *arguments: Any) -> dict[str, Any] | Trial:
        """The job's result, or else a trial that says why there is none."""
        from pipeinstr.tune.isolation import Failed, Interrupted, OutOfTime

        kept, left_s = self._kept[plan.call], self._deadline - time.monotonic()
        if self._isolation.is_interrupted:
            return self._untried(plan, code, SKIPPED, _INTERRUPTED)
        if left_s < _FEWEST_SECONDS:
            return self._untried(plan, code, SKIPPED, _BUDGET_ENDED)
        progress = f"pipeinstr: {left_s:.0f} s left, trying {code} on {kept.operation}"
        if not stderr.show_status(progress):
            stderr.write(f"{stderr.printable(progress)}\n")
        allowed_s = min(limit_s, left_s)
        try:
            result: dict[str, Any] = self._isolation.run(_job(job, kept, plan, allowed_s, *arguments), allowed_s)
        except Interrupted:
            return self._untried(plan, code, SKIPPED, _INTERRUPTED)
        except OutOfTime:
            if left_s <= limit_s:
                return self._untried(plan, code, SKIPPED, _BUDGET_ENDED)
            return self._untried(plan, code, FAILED, f"it had not finished after {limit_s:.3g} s")
        except Failed as error:
            return self._untried(plan, code, FAILED, str(error))
        return result

    def _untried(self, plan: Plan, code: str, status: str, reason: str) -> Trial:
        kept = self._kept[plan.call]
        is_cut_short = reason in (_BUDGET_ENDED, _INTERRUPTED)
        return Trial(code, kept.operation, kept.location, status, reason, is_cut_short=is_cut_short)


def _job(name: str, *arguments: Any) -> Callable[[], Any]:
    """A function of `jobs`. That module, and the libraries that it needs, are imported only in the forked copy."""

    def run(*arguments: Any) -> Any:
        return getattr(import_module("pipeinstr.tune.jobs"), name)(*arguments)

    return partial(run, *arguments)


def _with_combined_last(trials: list[Trial]) -> list[Trial]:
    return sorted(trials, key=lambda trial: trial.code == COMBINED)
