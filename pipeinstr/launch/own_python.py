"""Starts a module of ours in a Python of its own, which has nothing of the program's on its path or in its settings.

Run as a script, this file is that process's beginning. Until it has set the path, it must not import pipeinstr.
"""

import os
import sys

_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_OUR_VARIABLES = ("INFER_BENCHMARK", "PIPELINE_BENCHMARK", "PIPEINSTR_LAUNCH")
_PYTHON_VARIABLES_KEPT = (
    "PYTHONHOME",
    "PYTHONPLATLIBDIR",
    "PYTHONPYCACHEPREFIX",
    "PYTHONDONTWRITEBYTECODE",
    "PYTHONUTF8",
)


def can_start() -> bool:
    """In a frozen or embedded program, `sys.executable` is the program itself, or some server."""
    name = os.path.basename(sys.executable or "").lower()
    is_python = name.startswith(("python", "pypy")) and not hasattr(sys, "frozen")
    return is_python and hasattr(os, "posix_spawn") and os.path.isfile(__file__)


def command_for(module: str, *arguments: str) -> list[str]:
    """Calls the module's `main` with the arguments. With -S, no start-up file of the environment runs."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    theirs = {"", os.path.dirname(os.path.realpath(script)) if script else ""}
    folders = [entry for entry in sys.path if type(entry) is str and os.path.isabs(entry) and entry not in theirs]
    installed_first = sorted(folders, key=lambda folder: "-packages" not in folder)
    return [sys.executable, "-S", os.path.abspath(__file__), os.pathsep.join(installed_first), module, *arguments]


def environment() -> dict[str, str]:
    """pipeinstr is off there, and settings such as PYTHONPATH and PYTHONINSPECT were meant for the program."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _PYTHON_VARIABLES_KEPT or not name.startswith(("PYTHON", *_OUR_VARIABLES))
    }


def _main(folders: str, module: str, *arguments: str) -> None:
    library = [entry for entry in sys.path if entry != os.path.dirname(os.path.realpath(__file__))]
    sys.path[:] = [*library, _HOME]
    __import__("pipeinstr")  # this very copy, though our folder may hold other things that should come last
    sys.path[:] = [*library, *filter(None, folders.split(os.pathsep)), _HOME]
    from pipeinstr.common.private_imports import privately
    from pipeinstr.imports import finder

    finder.install()
    with privately:  # the standard library tries names such as `nt`, which a folder of the user's may have
        __import__(module, fromlist=["main"]).main(*arguments)


if __name__ == "__main__":
    _main(*sys.argv[1:])
