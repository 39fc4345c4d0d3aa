"""Report: a run, and the ways to look at it."""

from __future__ import annotations

import html
import os
from functools import cached_property
from typing import Any

from pipeinstr.analysis.overview import Overview
from pipeinstr.model.run import Run
from pipeinstr.render.console import to_text
from pipeinstr.render.files import write_report
from pipeinstr.render.page.report import report_page
from pipeinstr.render.views import whole_report


class Report:
    """Everything that was recorded up to one moment. `str()` gives the tables."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def notes(self) -> list[str]:
        """A sentence for each guess that was made and each sample that was left out."""
        return self._overview.notes()

    def operations(self) -> list[dict[str, Any]]:
        """One dict per call path, fit for `pandas.DataFrame`."""
        return self._overview.operations()

    def save(self, dir: str | os.PathLike[str]) -> None:
        """Write the files into the folder `dir`, creating it if need be."""
        write_report(dir, self._overview)

    def __str__(self) -> str:
        return to_text(whole_report(self._overview))

    def _repr_html_(self) -> str:
        """For notebooks. In a frame, so that the page's styles and the notebook's leave each other alone."""
        page = html.escape(report_page(self._overview))
        style = "width:100%;height:720px;border:0"
        return f'<iframe title="pipeinstr report" sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def __reduce__(self) -> tuple[Any, ...]:
        return Report, (self._run,)

    @cached_property
    def _overview(self) -> Overview:
        return Overview(self._run)
