"""The user's loop as source lines, each with its share."""

from __future__ import annotations

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.source_lines import Line, SourceBlock, source_blocks
from pipeinstr.analysis.wording import counted
from pipeinstr.render.page.charts import ms
from pipeinstr.render.page.document import left_out, section_html, text
from pipeinstr.render.table import file_and_line

_SMALLEST = 0.0005  # a smaller share would show as 0.0%
_MAX_INDENT = 32


def source_section(pipeline: Pipeline, max_blocks: int) -> str:
    """Empty unless it is a loop whose source could be read."""
    blocks = source_blocks(pipeline)
    if not blocks:
        return ""
    about = "Each line's share of the loop, with all that it calls. Strings and comments are left out."
    if pipeline.sampled:
        about += " A share with ~ comes wholly or partly from samples."
    else:
        about += " There were too few samples to give the time between the timed calls to lines."
    content = "".join(_block_html(block, pipeline) for block in blocks[:max_blocks])
    return section_html("Source", about, content + left_out(len(blocks) - max_blocks, "more function"))


def _block_html(block: SourceBlock, pipeline: Pipeline) -> str:
    first_number = next((line.number for line in block.lines if line.number), 0)
    title = f"{file_and_line(block.file)}:{first_number}"
    rows = "".join(_line_html(line, pipeline) for line in block.lines)
    html = f'<h3>{text(title)}</h3><ol class="source">{rows}</ol>'
    if block.left_out:
        html += f'<p class="soft">It is long, so {counted(block.left_out, "line")} of it were not saved.</p>'
    return html


def _line_html(line: Line, pipeline: Pipeline) -> str:
    share = line.time_ns / (pipeline.end_to_end_ns or 1)
    figures = "<b></b><span></span>"
    if share >= _SMALLEST:
        roughly = "~" if line.is_sampled else ""
        figures = f"<b>{roughly}{share:.1%}</b><span>{ms(line.time_ns / pipeline.iters)}</span>"
    code = line.text.lstrip(" ")
    indent = min(len(line.text) - len(code), _MAX_INDENT)
    return (
        f'<li style="--share:{min(share, 1):.1%};--indent:{indent}">{figures}'
        f"<i>{line.number or ''}</i><code>{text(code)}</code></li>"
    )
