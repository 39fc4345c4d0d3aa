"""One list of sections feeds every output, and no format goes by a block's words or position."""

import pytest

from pipeinstr.analysis.overview import Overview
from pipeinstr.render import sections
from pipeinstr.render.brief import brief_blocks
from pipeinstr.render.console import to_text
from pipeinstr.render.formats import FORMATS, render, render_report
from pipeinstr.render.sections import BRIEF, EVERYWHERE, FULL, PAGE, Section
from pipeinstr.render.table import ColumnKind, Conclusion, Table

COLUMNS = {"Name": ColumnKind.TEXT}


def added_table(subject):
    yield Table("Added", COLUMNS, [["shared form"]])


@pytest.fixture(params=["OPENING", "ENTRY_POINT", "CLOSING", "CONCLUSION"])
def outputs_with(request, bm):
    """Adds a section to one of the lists, and gives the text of each output."""
    bm.op("predict", 1, bm.op("net", 5, stage="inference"))()
    overview = Overview(bm.report()._run)
    declared = getattr(sections, request.param)
    before = list(declared)

    def outputs(section):
        declared.append(section)
        texts = {format: render_report(overview, format) for format in FORMATS}
        texts["brief"] = to_text(brief_blocks(overview, False, False))
        return texts

    yield outputs
    declared[:] = before


def holding(words, texts):
    return {name for name, text in texts.items() if words in text}


@pytest.mark.parametrize(
    ("shown_in", "expected"),
    [(EVERYWHERE, {"brief", *FORMATS}), (FULL, {"text", "markdown", "csv", "json"}), (BRIEF | PAGE, {"brief", "html"})],
)
def test_one_entry_adds_a_table_to_the_outputs_that_it_names(outputs_with, shown_in, expected):
    assert holding("shared form", outputs_with(Section(shown_in, added_table))) == expected


def test_an_own_form_replaces_the_table_in_its_output_only(outputs_with):
    section = Section(EVERYWHERE, added_table, brief_lines=lambda _: ["short form"], page=lambda *_: "drawn form")
    texts = outputs_with(section)
    assert holding("shared form", texts) == {"text", "markdown", "csv", "json"}
    assert holding("short form", texts) == {"brief"}
    assert holding("drawn form", texts) == {"html"}


def test_markdown_folds_a_table_by_its_flag():
    tables = [Table("Summary Data", COLUMNS, []), Table("Anything", COLUMNS, [], is_main=True)]
    text = render(tables, "markdown", "")
    assert "<summary>Summary Data</summary>" in text
    assert "**Anything**" in text


def test_only_a_conclusion_is_brought_to_the_front():
    blocks = ["first", Conclusion("so <it> is"), "last"]
    assert render(blocks, "markdown", "") == "**so &lt;it> is**\n\nfirst\n\nlast\n"
    assert "<p>so &lt;it&gt; is</p><p>first</p><p>last</p>" in render(blocks, "html", "")
