"""The raw facts that a process captures around its timed calls. source/whole_run.py works out what they mean.

A fact never changes, so a journal holds each once. What grows is elsewhere: counts and times in the rows' pages, under
a fact's `page`, and samples in the sampler's sums, under its `bucket`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from pipeinstr.model.frames import Frame, Frames

# The buckets that exist before any fact does: threads that have made no timed call, the main thread before its first,
# and requests at an await.
OTHER_THREADS, MAIN_START, REQUEST_AWAITS, FIRST_FREE_BUCKET = range(4)


class ProcessFact(NamedTuple):
    sampler: str  # "native" or "thread"; empty without sampling
    began_ns: int  # Unix time. A file that has not changed since then holds the code that ran
    origins: tuple[Any, ...]  # the arguments of its Origins


class FileFact(NamedTuple):
    """What a file of the user's held when it was imported."""

    file: str
    digest: str  # empty once it has been imported again with other content


class SiteFact(NamedTuple):
    """One stack from which one operation is called as an outermost call. Its page has the calls and their intervals.

    With no operation, it is a place where a job is handed to a pool of threads, or a library starts a task.
    """

    page: int
    bucket: int
    number: int
    operation: str
    form: str  # see roles.form_as_text
    where: str
    is_job: bool
    first_ns: int  # since the recording began
    handed_from: int | None
    rank: int  # how many stacks had been sampled by its first call
    frames: Frames


class GapFact(NamedTuple):
    """The times between a call at one site and the next on its thread or task. The fields are those of a Gap.

    A gap that is still open has no site after it. Its page has only the time of those that ended with their task.
    """

    page: int
    bucket: int
    where: str
    has_start: bool  # or else only samples say how long it is
    before: int
    was_measured: bool
    after: int
    is_measured: bool
    survivor: int
    resumes: bool
    is_open: bool
    is_first: bool = False
    handed_from: int | None = None  # for the first gap of a task that is a job

    @property
    def start(self) -> tuple[object, ...]:
        """What a gap has in common with the open one that it was until a call ended it."""
        return self.where, self.has_start, self.before, self.was_measured, self.is_first, self.handed_from


class HoldFact(NamedTuple):
    """The stretches in which a route kept its event loop to itself."""

    bucket: int
    route_id: int
    is_long: bool


class CallerFact(NamedTuple):
    """Where an inner call path was first called from."""

    path_id: int
    parent_location: str
    rank: int  # as for a site
    frames: Frames


Fact = ProcessFact | FileFact | SiteFact | GapFact | HoldFact | CallerFact
_KINDS = {kind.__name__: kind for kind in (ProcessFact, FileFact, SiteFact, GapFact, HoldFact, CallerFact)}


def encode_fact(fact: Fact) -> list[Any]:
    return [type(fact).__name__, *fact]


def decode_fact(row: list[Any]) -> Fact:
    kind, *values = row
    if _KINDS[kind] in (SiteFact, CallerFact):
        values[-1] = tuple(Frame(*fields) for fields in values[-1])
    return _KINDS[kind](*values)
