"""The `%%pipeinstr` magic: where in IPython's running of a cell the recording begins and ends.

A cell magic gets its body as text and has to run it itself, which loses top-level await and the cell's name and line
numbers. So the magic's line is turned into a call that starts recording, and IPython runs the cell like any other.
"""

from __future__ import annotations

import re
import sys
from typing import Any

from IPython.core.error import UsageError
from IPython.core.inputtransformer2 import leading_indent

from pipeinstr.notebook.recording import CellRecording
from pipeinstr.reporting.output import warning_on_fault

_NAME = "pipeinstr"
_MAGIC_LINE = re.compile(rf"%%{_NAME}\s*(#.*\s*)?")
_START = f"get_ipython().{_NAME}.start()  # %%{_NAME}\n"


def load_ipython_extension(shell: Any) -> None:
    cells = shell.pipeinstr = _CellMagic(shell)
    shell.input_transformers_cleanup.append(cells.transform)
    shell.register_magic_function(cells.run_magic, "cell", _NAME)
    shell.events.register("pre_execute", cells.before_cell)
    # First, or the drawing of the cell's plots would count as its time.
    shell.events.callbacks["post_execute"].insert(0, cells.after_cell)


def unload_ipython_extension(shell: Any) -> None:
    cells = vars(shell).pop(_NAME)
    cells.finish()
    shell.input_transformers_cleanup.remove(cells.transform)
    del shell.magics_manager.magics["cell"][_NAME]
    shell.events.unregister("pre_execute", cells.before_cell)
    shell.events.unregister("post_execute", cells.after_cell)


class _CellMagic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._recording = CellRecording(shell.user_ns)
        self._is_timing = False
        self._inner_cells = 0  # those that the timed one is running, as %%capture and %run do

    def transform(self, lines: list[str]) -> list[str]:
        """Put the call that starts recording in place of the magic's line."""
        if not lines or not _MAGIC_LINE.fullmatch(lines[0]):
            return lines
        body = "".join(lines[1:])
        if body.lstrip().startswith("%%"):  # another cell magic, which must come first in its cell
            return [_START, *self._shell.transform_cell(body).splitlines(keepends=True)]
        return [_START, *leading_indent(lines[1:])]  # IPython lets a whole cell be indented

    # The terminal then leaves it out when it asks whether the cell is complete, and waits for an empty line.
    transform.has_side_effects = True  # type: ignore[attr-defined]

    def run_magic(self, line: str, cell: str) -> None:
        """Run the cell as under INFER_BENCHMARK=auto, and show where its time went. It takes no arguments.

        Afterwards, `pipeinstr.benchmark.report()` gives the same figures as a page.
        """
        if line.strip():
            raise UsageError(f"%%{_NAME} takes no arguments, not {line.strip()!r}. Put the code on the lines below it.")
        result = self._shell.run_cell(f"%%{_NAME}\n{cell}")  # only `run_cell_magic` comes this far
        result.raise_error()

    def start(self) -> None:
        if not self._is_timing:
            with warning_on_fault("time the cell"):
                self._is_timing, self._inner_cells = True, 0
                self._stop_before_tracebacks()
                self._recording.start()

    def before_cell(self) -> None:
        self._inner_cells += 1

    def after_cell(self) -> None:
        self._inner_cells -= 1
        if self._inner_cells < 0:
            self.finish()

    def finish(self) -> None:
        if self._is_timing:
            self._is_timing = False
            self._restore_tracebacks()
            with warning_on_fault("report on the cell"):
                self._recording.finish()

    def _stop_before_tracebacks(self) -> None:
        """IPython shows an exception, and runs the debugger on it, before it says that the cell has ended."""
        shell = self._shell
        show = shell.showtraceback
        self._own_show = vars(shell).get("showtraceback")  # None if it is only the class's

        def stop_and_show(*args: Any, **kwargs: Any) -> Any:
            if self._is_timing and not self._inner_cells and sys._getframe(1).f_code.co_name == "run_code":
                self._recording.stop()
            return show(*args, **kwargs)

        shell.showtraceback = self._show = stop_and_show

    def _restore_tracebacks(self) -> None:
        attributes = vars(self._shell)
        if attributes.get("showtraceback") is self._show:  # or else the cell has put its own there
            del attributes["showtraceback"]
            if self._own_show is not None:
                attributes["showtraceback"] = self._own_show
