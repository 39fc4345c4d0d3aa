"""Calls that have a well-known faster form. To add one, add a row to the table."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from pipeinstr.analysis.entries.pieces import StackTime
from pipeinstr.analysis.findings.case import Case, short
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.findings.samples import RowSample, by_location, count_of, library_frames, time_in
from pipeinstr.analysis.findings.statements import statement_at
from pipeinstr.model.roles import Role
from pipeinstr.model.stacks import ENOUGH_SAMPLES, held_prefix
from pipeinstr.model.tree import descend

SLOW_CALL = FindingKind("slow-call", is_about_its_row=True, likely_saves=0.7)

_SHARE = 0.15
_MOSTLY = 0.5


class _SlowCall(NamedTuple):
    """Each pattern that is given must fit."""

    name: str
    remedy: str
    frames: str = ""  # for the library's frames below the user's line. \A is the function that the line calls
    called: str = ""  # for what the line calls, which is all that a native function shows
    statement: str = ""  # for the line's statement
    may_wait_for_device: bool = False


_FIRST = r"\A.*"
_SLOW_CALLS = (
    _SlowCall(
        "torch.tensor",
        "It reads a list number by number. Join arrays with np.stack, or numbers with np.array, and give that to "
        "torch.from_numpy, which copies nothing.",
        called=r"torch\.(tensor|as_tensor|Tensor|(Float|Long|Int|Double)Tensor)",
        may_wait_for_device=True,
    ),
    _SlowCall(
        "DataFrame.iterrows",
        "It builds a Series for each row. Use itertuples(), or work on whole columns.",
        frames=_FIRST + r"/pandas/core/frame\.py:(DataFrame\.)?iterrows$",
    ),
    _SlowCall(
        "DataFrame.apply",
        "It builds a Series for each row or column. Work on whole columns, or on to_numpy().",
        frames=_FIRST + r"/pandas/core/frame\.py:(DataFrame\.)?apply$",
    ),
    _SlowCall(
        "Indexing a DataFrame",
        "If that is one row or cell at a time, read from to_numpy(), and collect results in a list to assign once.",
        frames=_FIRST + r"/pandas/core/indexing\.py:\S*__[gs]etitem__$",
    ),
    _SlowCall(
        "copy.deepcopy",
        "Copy only the parts that are changed, with their own copy() or clone().",
        frames=_FIRST + r"/copy\.py:deepcopy$",
    ),
    _SlowCall(
        "Reading or writing single pixels",
        "Work on np.asarray(image), and go back with Image.fromarray.",
        frames=_FIRST + r"/PIL/Image\.py:(Image\.)?(getpixel|putpixel)$",
    ),
    _SlowCall(
        "Compressing a PNG",
        "Pass compress_level=1, which keeps the pixels and makes a larger file.",
        frames=r"/PIL/PngImagePlugin\.py:_save$",
        statement=r"^(?!.*compress_level).*\.save\(",
    ),
    _SlowCall(
        "A loop in Python that NumPy runs",
        "np.vectorize and np.apply_along_axis call the function for each element. Use operations on whole arrays.",
        frames=r"/numpy/lib/\w+\.py:(\S*_vectorize_call|apply_along_axis)$",
    ),
    _SlowCall(
        "Sorting all to keep a few",
        "Select them with np.argpartition, torch.topk or heapq.nlargest, and sort only those.",
        called=r"sorted|.*\.argsort",
        statement=r"\b(sorted|argsort)\(.*\)(\[::-1\])?\[(:, |\.\.\., )?(:\w+|-\w+:)\]",
        may_wait_for_device=True,
    ),
    _SlowCall(
        "Searching with index()",
        "If that is a list, build a dict from its items to their positions once, and look them up there.",
        called=r"[\w.]+\.index",
    ),
    _SlowCall(
        "Writing or reading numbers as text",
        "Use np.save and np.load, unless the file has to be text.",
        frames=_FIRST + r"/numpy/lib/\w+\.py:(savetxt|loadtxt|genfromtxt)$",
    ),
    _SlowCall(
        "json.dump",
        "It encodes in Python, as json.dumps does with indent. Write json.dumps(...) without indent, or use orjson.",
        frames=r"/json/encoder\.py:\S*_iterencode\w*$",
    ),
    _SlowCall(
        "PyYAML's parser in Python",
        "Use yaml.load(..., Loader=yaml.CSafeLoader), and read a file that does not change only once.",
        frames=r"/yaml/(composer|scanner|parser)\.py:",
    ),
    _SlowCall(
        "A distance between two vectors",
        "Get all the pairs in one call, with scipy.spatial.distance.cdist.",
        frames=_FIRST + r"/scipy/spatial/distance\.py:(cosine|euclidean|sqeuclidean|cityblock|correlation)$",
    ),
    _SlowCall(
        "The statistics module",
        "It computes with exact fractions. Use NumPy's mean, std or var.",
        frames=_FIRST + r"/statistics\.py:(mean|p?stdev|p?variance)$",
    ),
    _SlowCall(
        "Seeking in a video",
        "Each seek decodes from the last key frame. For frames that are near each other, skip ahead with grab().",
        called=r"[\w.]+\.set",
        statement=r"CAP_PROP_POS_(FRAMES|MSEC)",
    ),
)
_JSONABLE_ENCODER = _SlowCall(
    "FastAPI's jsonable_encoder",
    "It visits every value of the reply. Return a JSONResponse yourself, which skips it.",
    frames=r"/fastapi/encoders\.py:jsonable_encoder$",
)


def slow_call(case: Case) -> Iterator[Finding]:
    samples = [sample for sample in case.samples if sample.your_place and not case.is_unknown_model(sample.node)]
    samples = [sample for sample in samples if (sample.piece.waiting or 0) < _MOSTLY]
    for call in (*_SLOW_CALLS, _JSONABLE_ENCODER):
        if call.may_wait_for_device and case.uses_a_device:
            continue
        its = [sample for sample in samples if _fits(call, sample, case)]
        share = case.share(time_in(its))
        if share >= _SHARE and count_of(its) >= ENOUGH_SAMPLES:
            largest = by_location(its)[0][0]
            yield Finding(
                SLOW_CALL,
                subject=largest.node.name,
                seen=f"{call.name} at {short(largest.location)} takes {case.size(share)}.",
                remedy=call.remedy,
                share=share,
                location=largest.location,
                row_location=largest.row_location,
            )


def slow_reply(case: Case) -> Iterator[Finding]:
    """The framework's steps have no samples of their own, but those of the event loop's holds show them."""
    route = case.pipeline.entry
    if route is None or not case.pipeline.is_request:
        return
    keys = held_prefix(route.id, is_long=True), held_prefix(route.id, is_long=False)
    time_ns = 0
    for whole in (shard.whole_run for shard in case.run.shards if shard.whole_run):
        for seen in (seen for key in keys for seen in whole.inside.get(key, ())):
            frames = library_frames(StackTime(seen.stack, seen.time_ns, seen.samples, seen.waiting))
            if re.search(_JSONABLE_ENCODER.frames, frames, re.MULTILINE):
                time_ns += seen.time_ns
    steps = [step for step in route.children if step.role is Role.STEP and step not in case.pipeline.sampled]
    step = max(steps, key=lambda step: step.own_ns, default=None)
    if step is None or (share := case.share(min(time_ns, step.own_ns))) < _SHARE:
        return
    handlers = [node.location for node in descend([route]) if node.role is Role.HANDLER]
    yield Finding(
        SLOW_CALL,
        subject=step.name,
        seen=f"{_JSONABLE_ENCODER.name} takes {case.size(share)} in {route.name}.",
        remedy=_JSONABLE_ENCODER.remedy,
        share=share,
        location=handlers[0] if handlers else case.location(route),
        row_location=case.pipeline.location_of((route, step)),
    )


RULES = (slow_call, slow_reply)


def _fits(call: _SlowCall, sample: RowSample, case: Case) -> bool:
    if call.called and not re.fullmatch(call.called, sample.called):
        return False
    if call.frames and not re.search(call.frames, sample.library_frames, re.MULTILINE):
        return False
    place = sample.your_place
    return not call.statement or (place is not None and bool(re.search(call.statement, statement_at(case.run, place))))
