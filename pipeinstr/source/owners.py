"""Works out whose code is whose, from what is installed and from what ran. In the program, only paths were known."""

from __future__ import annotations

import ast
import csv
import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from pipeinstr.common.interrupts import ignoring
from pipeinstr.model.frames import Frame, Frames, Origins
from pipeinstr.source.files import SourceFiles

# In a process of one of these, there may be none of the user's code.
_RUN_OTHERS_CODE = (
    *("joblib", "sklearn", "torch", "transformers", "dask", "distributed", "ray", "pyspark", "celery", "billiard"),
    *("litserve", "uvicorn", "gunicorn", "hypercorn", "flask", "ipykernel", "pytest", "_pytest", "pip"),
)
_PARSE_ARGUMENTS = ("click", "typer", "fire", "absl", "hydra")
_REAL_WORK = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.While)


def with_installed_folders(origins: Origins, files: Iterable[str]) -> Origins:
    """pip can install into any folder, even the one that holds the user's script."""
    found = set()
    for file in filter(origins.is_yours, filter(os.path.isabs, files)):
        path = Path(file)
        for top in (path, *path.parents[:-1]):
            if top.name in _installed_in(top.parent) and top.stem not in origins.own_packages:
                found.add(file if top is path else f"{top}{os.sep}")
    return replace(origins, library_folders=[*origins.library_folders, *sorted(found)])


def with_adopted_packages(origins: Origins, at_work: set[Frames], calls: list[Frames], files: SourceFiles) -> Origins:
    """A program that is installed whole has no code outside site-packages. Then what calls the model is the user's.

    `at_work` are the stacks that were seen outside imports, and `calls` those of timed calls. Where there is none of
    those, it is the package that was started.
    """
    frames = {frame for stack in at_work for frame in stack}
    if any(origins.is_yours(frame.file) and not _is_stub(frame, files) for frame in frames):
        return origins
    packages = {origins.installed_package_of(stack[-1].file) for stack in calls if stack}
    if not calls:
        packages = {_first_package(origins, stack) for stack in at_work}
    adopted = sorted(packages - {"", *_RUN_OTHERS_CODE})
    folders = [folder for folder in origins.library_folders if Path(folder).stem not in adopted]
    return replace(origins, library_folders=folders, own_packages=[*origins.own_packages, *adopted])


def _first_package(origins: Origins, stack: Frames) -> str:
    """Nothing for a thread, which any library may have started."""
    if stack and stack[0].file.endswith("threading.py"):
        return ""
    packages = (origins.installed_package_of(frame.file) for frame in stack)
    return next((package for package in packages if package not in ("", *_PARSE_ARGUMENTS)), "")


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The names of the packages and modules that the distributions in a folder brought."""
    names = set()
    with ignoring(OSError, ValueError, csv.Error):
        for record in folder.glob("*.dist-info/RECORD"):
            rows = csv.reader(record.read_text(encoding="utf-8").splitlines())
            names |= {row[0].partition("/")[0] for row in rows if row}
    return frozenset(names)


def _is_stub(frame: Frame, files: SourceFiles) -> bool:
    """Whether it is in a script that only calls what it imports, and keeps nothing, as a console script does."""
    tree = files.tree_of(frame.file) if frame.function == "<module>" else None
    if tree is None:
        return False
    for node in ast.walk(tree):
        if isinstance(node, _REAL_WORK) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)):
            return False
    return True
