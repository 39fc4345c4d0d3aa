"""Turns what the user typed into the words of a command that can be started."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import sys

_QUOTED = re.compile(r"""\\.|"(?:\\.|[^"\\])*"|'[^']*'""", re.DOTALL)
# Inside a word, as in `--query a&b`, an operator is more likely meant as text.
_SHELL_OPERATOR = re.compile(r"(?<!\S)\d?[&|;<>]+|&&|;(?!\S)")


def command_of(words: list[str], module: list[str] | None = None) -> list[str]:
    """A script or a module is run by this Python. Anything else is a command, as a shell would find it.

    `module` is what followed `-m`.
    """
    if module:
        return [sys.executable, "-m", *module, *words]
    if words[:1] == ["--"]:
        words = words[1:]
    if not words:
        raise ValueError("give a SCRIPT, a COMMAND or -m MODULE to run")
    if words[0] == "-" or _is_script(words[0]):
        return [sys.executable, *words]
    # Beside this Python too, since an environment's commands are on PATH only once it is activated.
    found = shutil.which(words[0]) or shutil.which(words[0], path=os.path.dirname(sys.executable))
    if found is not None:
        return [found, *words[1:]]
    if os.path.exists(words[0]):  # such as a script with no suffix
        return [sys.executable, *words]
    raise ValueError(f"{words[0]}: no such script or command")


def split_command(text: str) -> list[str]:
    """The words as a shell would split them. Raises ValueError for what only a shell could run."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise ValueError(f"cannot split the command {text!r}: {error}") from None
    if not words:
        raise ValueError("a command is empty")
    if operator := _SHELL_OPERATOR.search(_QUOTED.sub("_", text)):
        raise ValueError(f"{text!r} is run without a shell, so {operator[0]} would be an argument; use sh -c '...'")
    if shutil.which(words[0]) is None:
        hint = "put `env` before a variable" if "=" in words[0] else 'write it as in "python predict.py"'
        raise ValueError(f"{words[0]}: no such program; {hint}")
    return words


def _is_script(name: str) -> bool:
    return os.path.isfile(name) and name.endswith((".py", ".pyw", ".pyc", ".pyz"))
