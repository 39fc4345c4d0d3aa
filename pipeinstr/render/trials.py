"""The trials of `tune`: what was measured for each call, and the change to make."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.trials import TunedCall
from pipeinstr.analysis.wording import counted, duration, percent, times
from pipeinstr.model.trials import COMBINED, DIFFERENT, FAILED, FASTER, NO_GAIN, SKIPPED, SLOWER, UNKNOWN_OUTPUTS, Trial
from pipeinstr.render.page.document import PageLimits, blocks_html, section_html, table_html
from pipeinstr.render.subjects import RunSubject
from pipeinstr.render.table import Code, ColumnKind, Lines, ReportBlock, Table, file_and_line

_WORTH_SAYING_S = 2


def trial_blocks(run: RunSubject) -> Iterator[ReportBlock]:
    for call in run.overview.tuned_calls:
        yield _table(call)
        yield from _cautions(call)
        yield from _change_blocks(call)


def trials_html(run: RunSubject, limits: PageLimits) -> str:
    html = ""
    for call in run.overview.tuned_calls:
        table = _table(call)
        below = blocks_html([*_cautions(call), *_change_blocks(call)])
        html += section_html(table.title, table.caption, table_html(table) + below)
    return html


def brief_trial_blocks(run: RunSubject) -> Iterator[ReportBlock | Lines]:
    """A line for each gain, and the rest in a few words."""
    for call in run.overview.tuned_calls:
        gains = _faster(call)
        width = max((len(trial.summary) for trial in gains), default=0)
        lines = [f"{_heading(call)}:"]
        for trial in gains:
            lines.append(f"  {trial.summary:{width}}   {_gain(trial):18} {_remarks(trial)}")
        lines += [f"  {sentence}" for sentence in _the_rest(call)]
        yield Lines(lines)
        yield from _change_blocks(call, with_others=False)


def _heading(call: TunedCall) -> str:
    calls = max(trial.calls for trial in call.trials)
    subject = f"{call.operation} ({file_and_line(call.location)})"
    share = "" if call.placed is None else f", {percent(call.placed.share)} of {call.whole}"
    return f"Tried on {counted(calls, 'real call')} of {subject}{share}" if calls else f"Not tried on {subject}{share}"


def _faster(call: TunedCall) -> list[Trial]:
    """Those that change the results come apart, after the others."""
    faster = [trial for trial in call.measured if trial.status == FASTER]
    return sorted(faster, key=lambda trial: (not trial.is_recommended, -(trial.gain or 0)))


def _the_rest(call: TunedCall) -> Iterator[str]:
    outcomes = []
    for status in (NO_GAIN, SLOWER):
        if names := [trial.summary for trial in call.measured if trial.status == status]:
            outcomes.append(f"{status}: {', '.join(names)}.")
    if outcomes:
        yield " ".join(outcomes)
    by_reason: dict[tuple[str, str | None], list[str]] = {}
    for trial in call.trials:
        if trial.status in (FAILED, SKIPPED) and trial.code != COMBINED:
            by_reason.setdefault((trial.status, trial.reason), []).append(trial.code)
    for (status, reason), codes in by_reason.items():
        yield f"{status}: {', '.join(codes)} ({reason})."
    yield from _cautions(call)


def _cautions(call: TunedCall) -> Iterator[str]:
    if call.best is not None and call.best.is_cut_short:
        yield "The gains could not all be measured together, so a better set may exist."
    if any(trial.was_machine_busy for trial in call.trials):
        yield "Other programs kept this machine busy. On a quiet one the gains may differ, above all that of threads."


def _change_blocks(call: TunedCall, with_others: bool = True) -> Iterator[ReportBlock]:
    best = call.best
    if best is not None and best.change:
        yield Code(f"{call.result}. Change:", best.change)
    else:
        yield f"{call.result}."
    for trial in _faster(call):
        # Where outputs cannot be compared, these are all that there is to offer.
        is_shown = with_others or (best is None and trial.outputs == UNKNOWN_OUTPUTS)
        if is_shown and not trial.is_recommended and trial.change:
            gain = f"{call.gain_in_words(trial)} ({trial.summary})"
            yield Code(f"Faster, but not recommended: {gain}; {_remarks(trial)}. Change:", trial.change)


def _table(call: TunedCall) -> Table:
    columns = dict.fromkeys(("Remedy", "Status"), ColumnKind.TEXT)
    columns |= dict.fromkeys(("Gain", "Low", "High", "Overall"), ColumnKind.RATIO)
    columns["Remarks"] = ColumnKind.TEXT
    rows = []
    for trial in sorted(call.trials, key=lambda trial: (not trial.is_recommended, -(trial.gain or 0))):
        name = f"together: {trial.summary}" if trial.parts else trial.summary or trial.code
        gains = [trial.gain, trial.gain_low, trial.gain_high, call.overall(trial)]
        if len(trial.parts) != 1:  # or else it repeats that remedy's own row
            rows.append([name, trial.status, *gains, trial.reason or _remarks(trial)])
    caption = f"{_heading(call)}. Gain is times as fast, with its 95% interval; Overall is for {call.whole}"
    return Table("Trials", columns, rows, caption, is_main=True).without_blank_columns()


def _gain(trial: Trial) -> str:
    low, high = (times(end or 0).removesuffix("x") for end in (trial.gain_low, trial.gain_high))
    return f"{times(trial.gain or 0)} ({low}-{high})"


def _remarks(trial: Trial) -> str:
    remarks = [_outputs(trial)]
    if (trial.setup_s or 0) >= _WORTH_SAYING_S:
        remarks.append(f"{duration((trial.setup_s or 0) * 1e9)} to set up")
    if not trial.repays_setup:
        remarks.append("costs more at each start than it saves here")
    return ", ".join(remarks)


def _outputs(trial: Trial) -> str:
    if trial.outputs == UNKNOWN_OUTPUTS:
        return "outputs could not be compared"
    if trial.outputs != DIFFERENT:
        return f"outputs {trial.outputs}"
    text = "outputs differ"
    if trial.error:
        text += f" by {percent(trial.error)}"
    if trial.labels_changed is not None:
        text += f", {percent(trial.labels_changed)} of labels or tokens changed"
    return text
