"""What is installed, found out without importing it."""

from __future__ import annotations

import sys

from pipeinstr.common.private_imports import privately


def has_module(name: str) -> bool:
    """Whether a package that is imported has this module. `importlib.util.find_spec` would import its parents."""
    parent = name
    parts: list[str] = []
    while parent and sys.modules.get(parent) is None:
        parent, _, part = parent.rpartition(".")
        parts.insert(0, part)
    folders = list(getattr(sys.modules.get(parent), "__path__", ()))
    if not parts:
        return True
    with privately:
        import pkgutil
    for part in parts:
        # By its last name alone, or a folder with no __init__.py would need its parent to be imported.
        specs = (finder.find_spec(part) for finder in map(pkgutil.get_importer, folders) if finder is not None)
        found = [spec for spec in specs if spec is not None]
        if not found:
            return False
        folders = [folder for spec in found for folder in spec.submodule_search_locations or ()]
    return True
