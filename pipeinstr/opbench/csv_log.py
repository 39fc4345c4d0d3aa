"""The CSV that results are appended to, in whatever dialect a spreadsheet last saved it."""

from __future__ import annotations

import codecs
import csv
import io
import re
from pathlib import Path
from typing import Any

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
_UTF16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


class CsvLog:
    def __init__(self, path: Path) -> None:
        """Refuses a file with another header, before anything is run."""
        self._path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.open("ab").close()
        data = read_bytes(path)
        self._encoding = _UTF16.get(data[:2], "utf-8")
        text = data.decode(self._encoding, "replace").removeprefix("\ufeff")
        first = next((line for line in text.splitlines() if line.strip(' \t,;"')), None)
        self._newline = next(iter(re.findall(r"\r\n|\n|\r", text)), "\r\n")
        self._pending = self._newline if text and not text.endswith(("\n", "\r")) else ""
        self._delimiter = "," if first is None else next((d for d in ",;\t" if _cells(first, d) == HEADER), "")
        if not self._delimiter:
            raise BadFile(path, f"its header is not {','.join(HEADER)}, so it is left as it is: name another file")
        self._decimal_comma = self._delimiter != "," and bool(re.search(r'[;\t]"?\d+,\d+"?[;\t]', text))
        if first is None:
            self.append(HEADER)

    def append(self, row: list[Any]) -> None:
        cells = [
            csv_cell(v).replace(".", ",") if self._decimal_comma and type(v) is float else csv_cell(v) for v in row
        ]
        line = io.StringIO()
        csv.writer(line, delimiter=self._delimiter).writerow(cells)
        text, self._pending = self._pending + line.getvalue().removesuffix("\r\n") + self._newline, ""
        with self._path.open("ab") as file:
            file.write(text.encode(self._encoding, "backslashreplace"))


def _cells(line: str, delimiter: str) -> list[str]:
    cells = [cell.strip() for cell in next(csv.reader([line[:1000].replace("\0", "")], delimiter=delimiter))]
    while cells and not cells[-1]:
        cells.pop()
    return cells
