"""One trial: of a remedy alone, or of the best set of those that keep the results."""

from __future__ import annotations

from typing import Any

from pipeinstr.model.trials import CLOSE, COMBINED, FASTER, IDENTICAL, SKIPPED, UNKNOWN_OUTPUTS, Trial
from pipeinstr.tune import timing
from pipeinstr.tune.machine import LoadWatch
from pipeinstr.tune.remedies import REMEDIES
from pipeinstr.tune.remedy import Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip
from pipeinstr.tune.variant import Variant

_TRIAL_SHARE, _COMBINED_SHARE = 1 / 24, 1 / 10  # of the budget, for measuring while the answer is unclear
_Step = tuple[Remedy, Any]  # with its setting


def try_alone(replay: Replay, remedy: Remedy, limit_s: float) -> Trial:
    deadline = timing.clock() + limit_s
    try:
        unchanged = Variant.unchanged(replay)
        candidates = [_applied(unchanged, remedy, setting) for setting in remedy.settings(replay)]
    except Skip as skip:
        return _skipped(replay, remedy.code, str(skip))
    if not candidates:
        return _skipped(replay, remedy.code, "the budget allows too few inputs for it")
    trial = _measured(remedy.code, unchanged, timing.quickest(candidates), _TRIAL_SHARE, deadline)
    if remedy.loses_precision and trial.outputs == IDENTICAL and trial.error is None:
        trial.outputs = UNKNOWN_OUTPUTS
    return trial


def try_combined(replay: Replay, trials: list[Trial], limit_s: float) -> Trial:
    """Gains do not multiply, so a remedy's setting is chosen again among the others, and the set is measured whole."""
    deadline = timing.clock() + limit_s
    choosing_ends = deadline - limit_s / 2
    unchanged = best = Variant.unchanged(replay)
    steps: list[_Step] = []
    for trial in trials:
        remedy = REMEDIES.get(trial.code)
        if remedy is None or not _may_join(trial, remedy, steps):
            continue
        kept_steps = [step for step in steps if step[0].code not in remedy.replaces]
        base = best if kept_steps == steps else _built(unchanged, kept_steps)
        settings = {_applied(base, remedy, setting): setting for setting in remedy.settings(replay)}
        is_sure = trial.is_recommended and (not steps or not (remedy.is_slow_to_set_up or remedy.depends_on_others))
        if timing.clock() < choosing_ends:
            winner = timing.quickest([*settings] if is_sure else [best, *settings])
        else:  # there is time only for the setting that won alone
            same = [variant for variant in settings if variant.summaries[-1] == trial.summary]
            winner = same[0] if same and trial.is_recommended else best
        if winner is not best:
            best, steps = winner, [*kept_steps, (remedy, settings[winner])]
    if len(steps) < 2:
        return _skipped(replay, COMBINED, "no second remedy adds to the first")
    trial = _measured(COMBINED, unchanged, best, _COMBINED_SHARE, deadline)
    trial.parts = [remedy.code for remedy, _ in steps]
    return trial


def _may_join(trial: Trial, remedy: Remedy, steps: list[_Step]) -> bool:
    if any(remedy.code in earlier.replaces for earlier, _ in steps):
        return False
    if trial.is_recommended:
        return True
    if remedy.code == "threads" and trial.was_machine_busy:  # the quick choice would follow the other programs' load
        return False
    return remedy.depends_on_others and bool(steps) and trial.outputs in (IDENTICAL, CLOSE)


def _built(unchanged: Variant, steps: list[_Step]) -> Variant:
    variant = unchanged
    for remedy, setting in steps:
        variant = _applied(variant, remedy, setting)
    return variant


def _applied(variant: Variant, remedy: Remedy, setting: Any) -> Variant:
    seconds, changed = timing.timed(lambda: remedy.apply(variant, setting), variant.replay.kept.gpu)
    applied: Variant = changed.but(setup_s=variant.setup_s + seconds)
    return applied


def _measured(code: str, unchanged: Variant, variant: Variant, budget_share: float, deadline: float) -> Trial:
    replay = unchanged.replay
    load = LoadWatch()
    gain, comparison = timing.measure(unchanged, variant, budget_share * replay.plan.budget_s, deadline)
    trial = Trial(code, replay.kept.operation, replay.kept.location, gain.status)
    trial.gain, trial.gain_low, trial.gain_high = gain
    trial.outputs = UNKNOWN_OUTPUTS
    if replay.plan.repeats_itself:
        trial.outputs, trial.error, trial.labels_changed = (
            comparison.verdict,
            comparison.error,
            comparison.labels_changed,
        )
    trial.setup_s = variant.setup_s
    trial.change = variant.change.text()
    trial.summary = ", ".join(variant.summaries)
    trial.was_machine_busy = load.was_busy()
    trial.calls = len(replay.samples)
    if variant.start_s and gain.status == FASTER and not replay.plan.is_service:
        trial.repays_setup = variant.start_s < replay.plan.total_s * (1 - 1 / gain.estimate)
    return trial


def _skipped(replay: Replay, code: str, reason: str) -> Trial:
    return Trial(code, replay.kept.operation, replay.kept.location, SKIPPED, reason)
