"""Starts the best sampler that works here."""

from __future__ import annotations

from collections.abc import Callable

from pipeinstr.config import is_switched_on
from pipeinstr.launch.identity import is_main_interpreter
from pipeinstr.sampling.frames import Sampler
from pipeinstr.sampling.native import NativeSampler, Unavailable


def start_sampler(note: Callable[[str], None]) -> Sampler | None:
    """`note` is given a sentence for the report if there is a fallback, now or later. Call this anew after a fork."""
    if not is_main_interpreter():
        return None
    if is_switched_on("PIPEINSTR_PURE_PYTHON"):
        reason = "PIPEINSTR_PURE_PYTHON is on; unset it to use the native sampler"
    else:
        try:
            return NativeSampler()
        except Unavailable as error:
            reason = str(error)
    from pipeinstr.sampling.fallback import ThreadSampler

    note(f"Stacks are sampled by a slower, coarser fallback because {reason}.")
    return ThreadSampler(note)
