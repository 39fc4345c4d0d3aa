"""A command line as it may be saved and shown, without the parts that are likely to be secrets."""

from __future__ import annotations

import re
from collections.abc import Sequence

_HIDDEN = "..."
# By its last word, so that --max-tokens and --key-frames keep their values.
_SECRET_NAME = re.compile(
    r"(key|token|secret|password|passwd|passphrase|pwd|credentials?|auth|authorization|cookie|header|dsn)$", re.I
)
_URL_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
_URL_QUERY = re.compile(r"(://[^?\s]{0,2000}\?)\S+")
_PYTHON = re.compile(r"(^|[/\\])python[\d.]*t?(\.exe)?$", re.I)
_PYTHON_OPTION = re.compile(r"(-[bBdEiIOPqRsSuvx]*([cWX]?))(.*)", re.S)


def without_secrets(command: Sequence[str]) -> list[str]:
    """Hides the code of `python -c`, the values of options such as --api-key, and a URL's login and query."""
    words, is_secret = [], False
    for word in _without_code(list(command)):
        name, equals, _ = word.partition("=")
        if is_secret and not word.startswith("--"):
            words.append(_HIDDEN)
        elif equals and _SECRET_NAME.search(name) and "://" not in name:
            words.append(f"{name}={_HIDDEN}")
        else:
            words.append(_URL_QUERY.sub(rf"\1{_HIDDEN}", _URL_LOGIN.sub(_HIDDEN, word)))
        is_secret = word.startswith("-") and not equals and bool(_SECRET_NAME.search(word))
    return words


def _without_code(words: list[str]) -> list[str]:
    """Only the interpreter's own -c gives code. After the script's name, it is the script's option."""
    at = next((at for at, word in enumerate(words) if _PYTHON.search(word)), 0) + 1
    while at < len(words) and (found := _PYTHON_OPTION.fullmatch(words[at])):
        option, letter, value = found.groups()
        if letter == "c":
            return [*words[:at], option, _HIDDEN, *words[at + (1 if value else 2) :]]
        if value and not letter:  # -m
            break
        at += 2 if letter and not value else 1
    return words
