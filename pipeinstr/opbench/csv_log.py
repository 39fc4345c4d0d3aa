"""The CSV that results are appended to, in whatever dialect a spreadsheet last saved it."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path

from pipeinstr.model.runfile import BadFile, read_bytes
from pipeinstr.render.csv_text import csv_cell

HEADER = [
    "Benchmarking Framework",
    "Benchmarking Module Name",
    "Case Name",
    "tag",
    "run_backward",
    "Execution Time",
    "Peak Memory (KB)",
]
_NEWLINE = re.compile(r"\r\n|\n|\r")
_CELL_WITH_DECIMAL_COMMA = re.compile(r'[;\t]"?\d+,\d+"?[;\t]')


class CsvLog:
    def __init__(self, path: Path) -> None:
        """Refuses a file with another header or encoding, before anything is run."""
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()
        try:
            text = read_bytes(path).decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise BadFile(path, f"it is not UTF-8 text (byte {error.start}): save it as UTF-8") from None
        newline = _NEWLINE.search(text)
        self._newline = newline[0] if newline else "\r\n"
        self._lacks_last_newline = bool(text) and not text.endswith(("\n", "\r"))
        header = next((line for line in text.splitlines() if line.strip(' \t,;"')), None)
        self._delimiter = "," if header is None else self._delimiter_of(header)
        self._has_decimal_comma = self._delimiter != "," and bool(_CELL_WITH_DECIMAL_COMMA.search(text))
        if header is None:
            self.append(HEADER)

    def append(self, row: Sequence[object]) -> None:
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(map(self._cell, row))
        text = line.getvalue().removesuffix("\r\n") + self._newline
        if self._lacks_last_newline:
            text = self._newline + text
            self._lacks_last_newline = False
        with self._path.open("ab") as file:
            file.write(text.encode("utf-8", "backslashreplace"))

    def _cell(self, value: object) -> object:
        if self._has_decimal_comma and type(value) is float:
            return csv_cell(value).replace(".", ",")
        return csv_cell(value)

    def _delimiter_of(self, header: str) -> str:
        if "\0" in header:
            raise BadFile(self._path, "it is not UTF-8 text (it has NUL bytes): save it as UTF-8")
        for delimiter in ",;\t":
            if _cells(header, delimiter) == HEADER:
                return delimiter
        raise BadFile(self._path, f"its header is not {','.join(HEADER)}, so it is left as it is: name another file")


def _cells(line: str, delimiter: str) -> list[str]:
    """Without the empty ones that a spreadsheet adds at the end."""
    cells = [cell.strip() for cell in next(csv.reader([line[:1000]], delimiter=delimiter))]
    while cells and not cells[-1]:
        cells.pop()
    return cells
