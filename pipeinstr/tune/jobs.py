"""What a forked copy of the program can be asked to do, or for a GPU the program itself.

Each job gives plain values.
"""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from pipeinstr.launch.journal_reading import run_in_journal
from pipeinstr.model.trials import Trial
from pipeinstr.tune import checking, planning, trying
from pipeinstr.tune.keeper import KeptCall
from pipeinstr.tune.plan import Plan
from pipeinstr.tune.remedies import REMEDIES
from pipeinstr.tune.replay import Replay


def make_plans(kept: list[KeptCall], own_files: tuple[bytes, bytes, bytes], budget_s: float) -> list[dict[str, Any]]:
    return [asdict(plan) for plan in planning.plans_for(kept, run_in_journal(*own_files), budget_s)]


def choose_remedies(kept: KeptCall, plan: Plan, limit_s: float) -> dict[str, Any]:
    planning.choose_remedies(kept, plan)
    return asdict(plan)


def check_call(kept: KeptCall, plan: Plan, limit_s: float) -> dict[str, Any]:
    checking.check(kept, plan)
    return asdict(plan)


def try_remedy(kept: KeptCall, plan: Plan, limit_s: float, code: str) -> dict[str, Any]:
    with checking.fenced():
        return asdict(trying.try_alone(Replay(kept, plan), REMEDIES[code], limit_s))


def try_combined(kept: KeptCall, plan: Plan, limit_s: float, trials: list[Trial]) -> dict[str, Any]:
    with checking.fenced():
        return asdict(trying.try_combined(Replay(kept, plan), trials, limit_s))
