"""The sections of a report, in their order, and the outputs that show each.

A report is OPENING, then ENTRY_POINT for each entry point, then CLOSING. Its CONCLUSION comes last in a terminal, and
first in Markdown and on the page. `brief.py`, `views.py` and `report_page.py` only decide how much fits.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Flag, auto
from typing import Generic, TypeVar

from pipeinstr.render import brief_forms, devices, entry_tables, run_tables, serving, trials
from pipeinstr.render.page import entry_forms, run_forms
from pipeinstr.render.page.document import PageLimits, blocks_html
from pipeinstr.render.subjects import EntrySubject, RunSubject
from pipeinstr.render.table import ReportBlock

Subject = TypeVar("Subject", EntrySubject, RunSubject)


class Output(Flag):
    BRIEF = auto()
    FULL = auto()  # in a terminal, and as Markdown, CSV or JSON
    PAGE = auto()


BRIEF, FULL, PAGE = Output.BRIEF, Output.FULL, Output.PAGE
EVERYWHERE = BRIEF | FULL | PAGE


@dataclass(frozen=True)
class Section(Generic[Subject]):
    """Each output in `shown_in` shows its own form of the section if there is one, and else `blocks`."""

    shown_in: Output
    blocks: Callable[[Subject], Iterable[ReportBlock]] | None = None
    brief: Callable[[Subject], Iterable[ReportBlock]] | None = None
    brief_lines: Callable[[Subject], Iterable[str]] | None = None  # gathered in one paragraph, below the tables
    page: Callable[[Subject, PageLimits], str] | None = None


OPENING: list[Section[RunSubject]] = [
    Section(PAGE, page=run_forms.whole_run),
    Section(BRIEF | FULL, run_tables.warmup_tables, brief=brief_forms.main_warmup_table),
]

ENTRY_POINT: list[Section[EntrySubject]] = [
    Section(PAGE, page=entry_forms.key_figures),
    Section(BRIEF | FULL, entry_tables.operation_info_table, brief=brief_forms.operation_info_table),
    Section(BRIEF | FULL, entry_tables.detail_table, brief=brief_forms.detail_table),
    Section(EVERYWHERE, entry_tables.summary_table, page=entry_forms.stages),
    Section(PAGE, page=entry_forms.source),
    Section(FULL | PAGE, entry_tables.inside_table),
    Section(PAGE, page=entry_forms.call_tree),
    Section(PAGE, page=entry_forms.operations),
    Section(BRIEF | FULL, serving.throughput_line, brief_lines=brief_forms.latency_and_throughput_line),
    Section(BRIEF | FULL, serving.arrival_line, brief_lines=serving.arrival_line),  # the page has it in `stages`
    Section(BRIEF, brief_lines=brief_forms.queue_line),
    Section(EVERYWHERE, devices.busy_line, brief_lines=devices.busy_line),
    Section(EVERYWHERE, devices.overlap_table, brief_lines=devices.hidden_line),
    Section(FULL | PAGE, entry_tables.latency_table, page=entry_forms.latency),
    Section(FULL, serving.stage_latency_table),  # the page has it in `latency`
    Section(PAGE, page=entry_forms.over_time),
    Section(FULL | PAGE, serving.slowest_table, page=entry_forms.slowest_iterations),
    Section(EVERYWHERE, serving.batch_sizes_table, brief_lines=brief_forms.batch_sizes_line),
    Section(FULL, entry_tables.setup_table),  # the page has one table for all entry points, in CLOSING
    Section(PAGE, serving.processes_table),  # the full report has these together, in CLOSING
]

CLOSING: list[Section[RunSubject]] = [
    Section(FULL, serving.all_processes_tables),
    Section(FULL | PAGE, run_tables.setup_table),
    Section(EVERYWHERE, run_tables.outside_table, brief=brief_forms.outside_table),
    Section(EVERYWHERE, run_tables.background_table, brief=brief_forms.background_table),
    Section(PAGE, run_tables.called_once_table),
    Section(BRIEF, brief_lines=run_tables.wall_line),  # the full report has it in CONCLUSION
    Section(EVERYWHERE, serving.streams_table, brief_lines=brief_forms.stream_lines),
    Section(FULL | PAGE, run_tables.counter_table),
    Section(EVERYWHERE, devices.device_blocks),  # empty unless they were asked for, or a device is in use
    Section(FULL | PAGE, devices.device_time_table),
    Section(BRIEF, brief_lines=brief_forms.other_entry_point_lines),
    Section(EVERYWHERE, run_tables.notes, brief_lines=brief_forms.note_lines, page=run_forms.notes),
    Section(PAGE, run_tables.machine_table),
]

CONCLUSION: list[Section[RunSubject]] = [
    Section(EVERYWHERE, run_tables.conclusion, brief_lines=brief_forms.conclusion_lines, page=run_forms.findings),
    Section(FULL | PAGE, trials.trial_blocks, page=trials.trials_html),  # brief.py puts its own form last
]


def as_full_blocks(sections: list[Section[Subject]], subject: Subject) -> list[ReportBlock]:
    blocks: list[ReportBlock] = []
    for section in _shown_in(FULL, sections):
        if section.blocks:
            blocks += section.blocks(subject)
    return blocks


def as_brief_blocks(sections: list[Section[Subject]], subject: Subject) -> list[ReportBlock]:
    blocks: list[ReportBlock] = []
    for section in _shown_in(BRIEF, sections):
        if section.brief:
            blocks += section.brief(subject)
        elif section.blocks and not section.brief_lines:
            blocks += section.blocks(subject)
    return blocks


def as_brief_lines(sections: list[Section[Subject]], subject: Subject) -> list[str]:
    lines: list[str] = []
    for section in _shown_in(BRIEF, sections):
        if section.brief_lines:
            lines += section.brief_lines(subject)
    return lines


def as_html(sections: list[Section[Subject]], subject: Subject, limits: PageLimits) -> str:
    html = ""
    for section in _shown_in(PAGE, sections):
        if section.page:
            html += section.page(subject, limits)
        elif section.blocks:
            html += blocks_html(section.blocks(subject), limits.rows)
    return html


def _shown_in(output: Output, sections: list[Section[Subject]]) -> list[Section[Subject]]:
    return [section for section in sections if output in section.shown_in]
