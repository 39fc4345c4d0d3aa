"""Stacks the wrappers that the settings call for: the read cache, or timing and repeats."""

from __future__ import annotations

from typing import Any, NamedTuple

from pipeinstr.compat.read_cache import cached_function
from pipeinstr.compat.repeats import repeated_function
from pipeinstr.instrument.options import Options, both, make_site
from pipeinstr.instrument.wrappers import Function, timed_function
from pipeinstr.record.hot import Prepare, Site
from pipeinstr.record.recorder import Recorder


class Decoration(NamedTuple):
    recorder: Recorder
    target: Function
    options: Options


def wrap(recorder: Recorder, target: Function, options: Options, location: str, probe: Prepare | None = None) -> Any:
    """`options.name` must be set. `probe` sees the arguments of each call."""
    name = str(options.name)
    wrapper: Any
    if options.is_read_operation and recorder.config.cache_reads:
        wrapper = cached_function(recorder, name, target)
    else:
        site = make_site(recorder, name, location, options)
        if probe is not None:
            site.prepare = both(probe, site.prepare)
        wrapper = wrap_site(site, target)
    wrapper._pipeinstr = Decoration(recorder, target, options)
    return wrapper


def wrap_site(site: Site, target: Function) -> Any:
    wrapper = timed_function(site, target)
    return repeated_function(site, wrapper, target) if site.recorder.config.iters else wrapper


def decoration_of(function: Any, recorder: Recorder) -> Decoration | None:
    """How `recorder` made `function`, if it did."""
    decoration = getattr(function, "_pipeinstr", None)
    if not isinstance(decoration, Decoration) or decoration.recorder is not recorder:
        return None
    # functools.wraps copies the mark to other decorators' wrappers.
    return decoration if getattr(function, "__wrapped__", None) is decoration.target else None
