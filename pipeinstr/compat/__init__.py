"""PaddleX's extras, which change what the program does because the user asks: repeats and the read cache."""

from __future__ import annotations

from pipeinstr.compat.read_cache import cached_function
from pipeinstr.compat.repeats import repeated_function
from pipeinstr.instrument.sites import Site
from pipeinstr.instrument.wrappers import Function


def rewrap(site: Site, timed: Function, target: Function) -> Function:
    """What is to be called in place of `timed`, the usual wrapper of `target`."""
    config = site.recorder.config
    if site.options.is_read_operation and config.cache_reads:
        return cached_function(site.recorder, site.op.name, target)
    return repeated_function(site, timed, target) if config.iters else timed
