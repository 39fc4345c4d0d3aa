"""A command line as it may be saved and shown.

Nothing tells a secret from any other value. So only the program's name, the options' names and short numbers are kept.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

_HIDDEN = "..."
_SHORT_NUMBER = re.compile(r"-?\d{1,5}(\.\d{1,5})?(e-?\d{1,2})?|-?\.\d{1,5}", re.ASCII)
# An option's name, and what follows it in the same word. Of `-pSECRET`, only the first letter is a name.
_OPTION = re.compile(r"(--[A-Za-z][\w.-]{0,39}(?:=|\Z)|-[A-Za-z]=?)(.*)", re.ASCII | re.DOTALL)
_VARIABLE = re.compile(r"([A-Za-z_]\w*=)(.*)", re.ASCII | re.DOTALL)
_PYTHON = re.compile(r"(^|[/\\])(python|pypy)[\d.]*[dtw]?(\.exe)?$", re.IGNORECASE)
# Python's own flags, then perhaps the letter of an option that takes a value, then that value if it is joined on.
_PYTHON_OPTION = re.compile(r"(-[bBdEiIOPqRsSuvx]*([cmWX]?))(.*)", re.DOTALL)


def without_values(command: Sequence[str]) -> list[str]:
    words = list(command)
    kept = _take_program(words)
    while words and words[0] != "--":
        kept.append(_without_value(words.pop(0)))
    return kept + words[:1] + [_value(word) for word in words[1:]]


def _take_program(words: list[str]) -> list[str]:
    """Take the words that name the program off the front, and give them as they may be shown."""
    kept: list[str] = []
    if words[:1] == ["env"]:
        kept.append(words.pop(0))
        while words and (variable := _VARIABLE.fullmatch(words[0])):
            words.pop(0)
            kept.append(variable[1] + _value(variable[2]))
    if words and not words[0].startswith("-"):
        kept.append(words.pop(0))
        if _PYTHON.search(kept[-1]):
            kept += _take_script(words)
    return kept


def _take_script(words: list[str]) -> list[str]:
    """The same for Python's own options, and the script or module that they end with."""
    kept: list[str] = []
    while words and (option := _PYTHON_OPTION.fullmatch(words[0])):
        name, letter, value = option.groups()
        if value and not letter:  # one that we do not know, so the script cannot be told from its value
            return kept
        words.pop(0)
        kept.append(name)
        if letter and not value and words:
            value = words.pop(0)
        if letter:
            kept.append(value if letter == "m" else _HIDDEN)
        if letter in ("c", "m") or name == "-":
            return kept
    if words:
        kept.append(words.pop(0))
    return kept


def _without_value(word: str) -> str:
    option = _OPTION.fullmatch(word)
    return option[1] + _value(option[2]) if option else _value(word)


def _value(text: str) -> str:
    return text if not text or _SHORT_NUMBER.fullmatch(text) else _HIDDEN
