"""Looks into trace and snapshot files. None of it needs torch."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from pipeinstr.analysis.findings.device_traces import findings_of_file
from pipeinstr.common import own_files
from pipeinstr.model.memory_snapshot import read_snapshot
from pipeinstr.model.runfile import BadFile
from pipeinstr.model.trace import Trace, read_trace_document
from pipeinstr.render.page.memory import memory_page


def summarize_trace(path: str | os.PathLike[str]) -> dict[str, Any]:
    """`device_us`, `device_events`, `busy`, `annotations`, `kernels` and `findings` of a torch.profiler trace.

    It may be gzipped.
    """
    return summary_of(Trace(read_trace_document(Path(path).expanduser()), path))


def summary_of(trace: Trace) -> dict[str, Any]:
    use = trace.device_use()
    if use is None:
        return trace.summary() | {"busy": None, "findings": []}
    return trace.summary() | {"busy": use.busy, "findings": [finding.as_dict() for finding in findings_of_file(use)]}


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
