"""Wraps a function as the settings call for, and remembers how, so that decorating it again gives one record."""

from __future__ import annotations

from typing import Any, NamedTuple

from pipeinstr.instrument.sites import Options, Prepare, Site
from pipeinstr.instrument.wrappers import Function, timed_function
from pipeinstr.record.recorder import Recorder


class Decoration(NamedTuple):
    recorder: Recorder
    target: Function
    options: Options


def wrap(recorder: Recorder, target: Function, options: Options, location: str, prepare: Prepare | None = None) -> Any:
    """`options.name` must be set. `prepare` sees the arguments of each call."""
    wrapper = wrap_site(Site(recorder, location, options, prepare), target)
    wrapper._pipeinstr = Decoration(recorder, target, options)
    return wrapper


def wrap_site(site: Site, target: Function) -> Any:
    timed, rewrap = timed_function(site, target), site.recorder.rewrap
    return timed if rewrap is None else rewrap(site, timed, target)


def decoration_of(function: Any, recorder: Recorder) -> Decoration | None:
    """How `recorder` made `function`, if it did."""
    decoration = getattr(function, "_pipeinstr", None)
    if not isinstance(decoration, Decoration) or decoration.recorder is not recorder:
        return None
    # functools.wraps copies the mark to other decorators' wrappers.
    return decoration if getattr(function, "__wrapped__", None) is decoration.target else None
