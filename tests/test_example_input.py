"""The file of texts that `make demo TEXTS=...` and the examples take."""

import runpy

import pytest
from support import ROOT

read_texts = runpy.run_path(str(ROOT / "examples/texts.py"))["read_texts"]


def test_a_file_that_notepad_saved(tmp_path):
    (tmp_path / "texts.txt").write_bytes("\ufeffcaf\xe9 \r\n\r\nDull".encode())
    assert read_texts(tmp_path / "texts.txt") == ["caf\xe9", "Dull"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("caf\xe9".encode("cp1252"), r"not UTF-8 text \(byte 3\)"),
        ("Dull".encode("utf-16"), r"not UTF-8 text \(byte 0\)"),
        ("Dull".encode("utf-16-le"), "not UTF-8 text .*NUL"),
        (b" \n", "holds no text"),
        (None, "cannot read"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, data, cause):
    if data is not None:
        (tmp_path / "texts.txt").write_bytes(data)
    with pytest.raises(SystemExit, match=cause):
        read_texts(tmp_path / "texts.txt")
