"""Turns captured frames into the short stacks that a run keeps, and says which timed call they are inside."""

from __future__ import annotations

import re
from collections.abc import Container

from pipeinstr.model.frames import CALLING, Frames, Origins
from pipeinstr.model.stacks import IMPORT, OWN, REQUESTS, Place, Stack
from pipeinstr.source.places import Reader

# While code in these runs between two calls, the recorder takes the time out of the gap.
_EXCLUDED_FOLDERS = ("record/", "program/", "launch/", "startup/", "imports/")
# What code in these calls is the program's work, as when an adapter lets `fit` run without a row.
_PASSING_ON = ("hooks/", "adapters/", "instrument/", "program/jobs.py", "launch/endings.py")
_LOOKING = ("evidence.py", "batch_sizes.py", "method_kinds.py", "method_code.py")  # but these only look at a model
_WAITS = re.compile(r"sleep|wait|recv|receive|accept|poll|select|acquire|lock|input|sock|\b(get|read|readline|grab)$")


class StackReader:
    def __init__(self, origins: Origins, reader: Reader, locations: Container[str]) -> None:
        """`locations` are those of the timed operations."""
        self._origins, self._reader, self._locations = origins, reader, locations

    def places_of(self, frames: Frames) -> Stack:
        """A function that calls itself counts once, at its innermost call, so that its steps keep their order."""
        places = [self._reader.read(frame).place for frame in frames]
        return tuple([place for at, place in enumerate(places) if not _calls_itself(places, at)])

    def depth_in_places(self, frames: Frames, depth: int) -> int:
        places = [self._reader.read(frame).place for frame in frames]
        return depth - sum(_calls_itself(places, at) for at in range(depth))

    def in_gap(self, frames: Frames) -> Frames | None:
        """What to keep of a sample between two calls. None if it is of time that the gap leaves out."""
        origins = self._origins
        ours = [at for at, frame in enumerate(frames) if origins.is_ours(frame.file)]
        wrapper = next((at for at in ours if origins.is_timing(frames[at])), None)
        functions = {frames[at].function.rpartition(".")[2] for at in ours}
        if "before_call" in functions and "as_own_time" not in functions:  # as when it waits for a device
            return origins.shorten(frames[: (ours[-1] if wrapper is None else wrapper) + 1]).frames
        if wrapper is not None:
            return origins.shorten(frames[: wrapper + 1]).frames if origins.runs_request(frames[wrapper]) else None
        last_yours = max((at for at, frame in enumerate(frames) if origins.is_yours(frame.file)), default=-1)
        files = [origins.own_file(frames[at]) for at in ours if at > last_yours]
        if files and ours[-1] < len(frames) - 1 and all(map(_passes_on, files)):
            return origins.shorten([frame for frame in frames if not origins.is_ours(frame.file)]).frames
        if any(file.startswith(_EXCLUDED_FOLDERS) and not _passes_on(file) for file in files):
            return None
        return origins.shorten(frames).frames

    def is_overhead(self, frames: Frames, kept: Frames) -> bool:
        """Whether a sample in a gap found our own code at work, and not waiting for a device or serving a request."""
        if not kept or kept[-1].function != OWN:
            return False
        ours = [frame for frame in frames if self._origins.is_ours(frame.file)]
        is_theirs = any(frame.function.endswith("before_call") or self._origins.runs_request(frame) for frame in ours)
        return not is_theirs and self._origins.is_ours(frames[-1].file)

    def is_timed(self, frames: Frames) -> bool:
        return any(self._origins.is_timing(frame) for frame in frames if self._origins.is_ours(frame.file))

    def may_compute(self, frames: Frames) -> bool:
        """Whether it is in a native call that is not known for a wait. Others' threads may spin beside any of those."""
        if not frames or frames[-1].action != CALLING:
            return False
        place = self._reader.read(frames[-1]).place
        is_standard = not (place.is_yours or self._origins.installed_package_of(place.file))
        return not is_standard and not _WAITS.search(place.text or place.function)

    def without_ours(self, frames: Frames) -> Stack:
        theirs = [frame for frame in frames if not self._origins.is_ours(frame.file)]
        return self.places_of(self._origins.shorten(theirs).frames)

    def operation_around(self, frames: Frames) -> tuple[str, int] | None:
        """The location of the innermost timed operation, and the index of its frame. None if it is not listed."""
        origins = self._origins
        wrappers = [at for at, frame in enumerate(frames) if origins.is_ours(frame.file) and origins.is_timing(frame)]
        wrapper, found = wrappers[-1] if wrappers else -1, None
        for at in range(wrapper + 1, len(frames)):
            frame = frames[at]
            if found is None and wrappers and (location := f"{frame.file}:{frame.first_line}") in self._locations:
                found = location, at
            if origins.is_yours(frame.file):
                blocks = reversed(self._reader.read(frame).blocks)
                found = next(((block, at) for block in blocks if block in self._locations), found)
        is_request = len(wrappers) == 1 and wrapper < len(frames) - 1 and origins.runs_request(frames[wrapper])
        if found is None and is_request and REQUESTS in self._locations:
            return REQUESTS, wrapper + 1
        return found

    def below(self, frames: Frames, start: int) -> Stack:
        """The stack from an operation's frame on."""
        # A hook that only passes the call on, as for super(), leaves our frames in the middle.
        is_ours = [self._origins.is_ours(frame.file) for frame in frames[start:]]
        last_theirs = max(at for at, ours in enumerate(is_ours) if not ours or not at)
        kept = [frame for at, frame in enumerate(frames[start:]) if at > last_theirs or not is_ours[at]]
        return self.places_of(self._origins.shorten(kept).frames)

    def in_short(self, frames: Frames, start: int) -> Stack:
        """Like `below`, with only what names a part: the user's frames, what those call, and the innermost few."""
        origins = self._origins
        theirs = [frame for frame in frames[start:] if not origins.is_ours(frame.file)]
        if importing := [at for at, frame in enumerate(theirs) if frame.file.startswith("<frozen importlib")]:
            return (*self.in_short(tuple(theirs[: importing[0]]), 0), Place("", IMPORT))
        yours = [at for at, frame in enumerate(theirs) if origins.is_yours(frame.file)]
        names = [frame.function.rpartition(".")[2] for frame in theirs]
        layers = [at for at, name in enumerate(names) if name == "forward"]
        public = [at for at, name in enumerate(names) if not name.startswith(("_", "<"))]
        wanted = {0, *yours, max(yours, default=-1) + 1, *layers[-1:], *public[-1:], len(theirs) - 1}
        places = self.places_of(tuple(frame for at, frame in enumerate(theirs) if at in wanted))
        return tuple(place if place.is_yours else place._replace(line=place.first_line, order=0) for place in places)


def _calls_itself(places: list[Place], at: int) -> bool:
    place = places[at]
    if not (place.is_yours and place.is_call and at + 1 < len(places) and places[at + 1].code == place.code):
        return False
    name = place.function.rpartition(".")[2]
    return place.text in (name, f"self.{name}") and not place.loops


def _passes_on(own_file: str) -> bool:
    return own_file.startswith(_PASSING_ON) and not own_file.endswith(_LOOKING)
