"""Looks into trace and snapshot files. None of it needs torch."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pipeinstr.common import own_files
from pipeinstr.model.memory_snapshot import read_snapshot
from pipeinstr.model.runfile import BadFile
from pipeinstr.model.trace import Trace, read_trace_document
from pipeinstr.render.page.memory import memory_page


def summarize_trace(path: str | os.PathLike[str]) -> dict[str, Any]:
    """`device_us`, `device_events`, `annotations` and `kernels` of a torch.profiler trace, plain or gzipped."""
    return Trace(read_trace_document(Path(path).expanduser()), path).summary()


def visualize_memory_profile(profile_file_path: str | os.PathLike[str]) -> str:
    """Write an HTML view beside a memory snapshot, and return its path."""
    path = Path(profile_file_path).expanduser()
    snapshot = read_snapshot(path)
    try:
        page = memory_page(snapshot, path.name)
    except (LookupError, ArithmeticError, TypeError, ValueError, AttributeError) as error:
        raise BadFile(path, f"not a memory snapshot ({type(error).__name__}: {error})") from None
    view = path.with_name(f"{path.name}.html") if path.suffix == ".html" else path.with_suffix(".html")
    return str(own_files.write_text(view, page))
