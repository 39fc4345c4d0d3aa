"""The model as plain JSON values, and back. Decoding checks every value against the dataclasses' annotations."""

from __future__ import annotations

import dataclasses
import math
import re
import types
import typing
from array import array
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from pipeinstr.model.evidence import KINDS, Evidence
from pipeinstr.model.histogram import Histogram, bucket_of
from pipeinstr.model.labels import STAGES
from pipeinstr.model.roles import form_as_text, form_from_text
from pipeinstr.model.run import TreeKey
from pipeinstr.model.sample import EVENT_FIELDS, Iteration
from pipeinstr.model.stacks import (
    MAIN,
    NONE,
    TASK,
    THREAD,
    UNKNOWN,
    CallSite,
    Gap,
    Listing,
    LoopPart,
    PeriodTime,
    Place,
    Stack,
    StackSamples,
    WholeRun,
)
from pipeinstr.model.tree import MAX_DEPTH, Node, walk
from pipeinstr.model.windows import SLOTS, Window

_LIMIT = 1 << 63
_NOT_AS_KEYS = ("children", "in_flight")
_SAMPLE_COLUMNS: dict[str, Any] = {"handed_from": int | None, "follows": bool | None, "rank": int | None}
_TREE_KEY = re.compile(r"[^@]*(@[0-9]{1,9})?")


class BadValue(ValueError):
    """Its message is a path into the data and what was expected there."""


def encode(value: Any) -> Any:
    if isinstance(value, Node):
        return [{"depth": len(path), **_encode_node(path[-1])} for path in walk(value.children)]
    if isinstance(value, Histogram):
        return [value.total, value.low, value.high, *(number for pair in value.buckets.items() for number in pair)]
    if isinstance(value, Iteration):
        row = [*value[:5], value.own.tolist(), value.events.tolist()]
        return [*row, value.left_out] if value.left_out else row
    if isinstance(value, Evidence):
        return _encode_evidence(value)
    if isinstance(value, Window):
        return [value.start_ns, value.length_ns, {key: _encode_amounts(row) for key, row in value.rows.items()}]
    if isinstance(value, WholeRun):
        return _encode_whole_run(value)
    if isinstance(value, list):
        return [encode(element) for element in value]
    if isinstance(value, dict):
        return {key.as_text() if isinstance(key, TreeKey) else key: encode(element) for key, element in value.items()}
    return encode_fields(value, sparse=False) if dataclasses.is_dataclass(value) else value


def encode_fields(record: Any, sparse: bool = True) -> dict[str, Any]:
    """A dataclass's fields. A node has many and uses few, so `sparse` leaves out those that are empty."""
    values = ((name, getattr(record, name)) for name in record.__dataclass_fields__ if name not in _NOT_AS_KEYS)
    return {
        name: encode(value) for name, value in values if value or not sparse or (name == "peak_bytes" and value == 0)
    }


def decode(kind: Any, data: Any, signed: bool = False) -> Any:
    """`data` as a `kind`. `signed` allows the negative corrections that a journal holds."""
    if kind is type(data) and (kind is str or kind is bool or (kind is int and 0 <= data < _LIMIT)):
        return data  # nearly every value, so it comes first
    if kind in _SPECIAL:
        return _SPECIAL[kind](data)
    if kind in (int, float):
        is_number = type(data) in ((int,) if kind is int else (int, float))
        _require(is_number and (data >= 0 or signed or kind is float) and abs(data) < _LIMIT, "a number in range")
        return data
    if kind in (str, bool):
        _require(type(data) is kind, "text" if kind is str else "true or false")
        return data
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return None if data is None else decode(arguments[0], data)
    if origin is list:
        _require(type(data) is list, "a list")
        return [_within(f"[{at}]", decode, arguments[0], element) for at, element in enumerate(data)]
    if origin is dict:
        _require(type(data) is dict, "an object")
        return {key: _within(f".{key[:40]}", decode, arguments[1], element) for key, element in data.items()}
    return decode_fields(kind, data)


def decode_fields(kind: Any, data: Any, signed: bool = False) -> Any:
    """Unknown keys are ignored, so that fields can be added within a format version."""
    _require(type(data) is dict, "an object")
    known = _field_types(kind)
    return kind(**{key: _within(f".{key}", decode, known[key], data[key], signed) for key in data if key in known})


@cache
def _field_types(kind: type) -> dict[str, Any]:
    return {name: hint for name, hint in typing.get_type_hints(kind).items() if name not in _NOT_AS_KEYS}


def _encode_node(node: Node) -> dict[str, Any]:
    row = encode_fields(node)
    del row["role"]
    if text := form_as_text(node.role, node.form):
        row["form"] = text
    return row


def _decode_trees(data: Any) -> dict[TreeKey, Node]:
    trees = decode(dict[str, Node], data)
    _require(all(_TREE_KEY.fullmatch(key) for key in trees), "keys such as measured and measured@3")
    return {TreeKey.from_text(key): top for key, top in trees.items()}


def _decode_tree(rows: Any) -> Node:
    _require(type(rows) is list, "a list of call paths")
    path = [Node()]
    for at, row in enumerate(rows):
        node, depth = _within(f"[{at}]", _decode_row, row, len(path))
        path[depth:] = [node]
        path[depth - 1].children.append(node)
    return path[0]


def _decode_row(row: Any, deepest: int) -> tuple[Node, int]:
    _require(type(row) is dict, "an object")
    node = decode_fields(Node, {key: value for key, value in row.items() if key not in ("role", "form")})
    node.role, node.form = form_from_text(_within(".form", decode, str, row.get("form", "")))
    depth = row.get("depth")
    _require(type(depth) is int and 1 <= depth <= min(deepest, MAX_DEPTH + 1), "a depth that follows the row before")
    _require(node.label is None or node.label in STAGES, "a label that is a stage")
    _require(node.late_ns <= node.self_ns <= node.total_ns, "late_ns <= self_ns <= total_ns")
    _require(node.items == 0 or node.items >= 1e-9, "items of 0 or more")
    return node, depth


def _decode_histogram(data: Any) -> Histogram:
    numbers = _decode_numbers(data)
    _require(len(numbers) >= 3 and len(numbers) % 2 == 1, "a histogram")
    total, low, high = numbers[:3]
    buckets = dict(zip(numbers[3::2], numbers[4::2], strict=True))
    _require(low <= high and max(buckets, default=0) <= bucket_of(high), "a histogram whose buckets are in its range")
    return Histogram(sum(buckets.values()), total, low, high, buckets)


def _decode_iteration(data: Any) -> Iteration:
    _require(type(data) is list and len(data) in (7, 8), "an iteration")
    key, shard, start, duration, cold = map(decode, (int, str, int, int, bool), data)
    own, events = _decode_numbers(data[5]), _decode_numbers(data[6])
    _require(len(own) % 2 == 0 and len(events) % EVENT_FIELDS == 0, "an iteration with whole entries")
    return Iteration(key, shard, start, duration, cold, own, events, *_decode_numbers(data[7:]))


def _encode_evidence(piece: Evidence) -> dict[str, Any]:
    """Every kind has the same keys, and a flag is written as 0 or 1."""
    row = {"kind": piece.kind, "operation": piece.operation, "subject": "", "detail": "", "amount": 0}
    for name, key in piece.saved_as.items():
        value = getattr(piece, name)
        if value is not None:
            row[key] = int(value) if type(value) is bool else value
    return row if piece.site == NONE else row | {"site": piece.site}


def _decode_evidence(rows: Any) -> list[Evidence]:
    """A kind that a later release has added is ignored."""
    _require(type(rows) is list and all(type(row) is dict for row in rows), "a list of objects")
    pieces = []
    for at, row in enumerate(rows):
        kind = KINDS.get(_within(f"[{at}].kind", decode, str, row.get("kind", "")))
        if kind is not None:
            pieces.append(_within(f"[{at}]", _decode_piece_of_evidence, kind, row))
    return pieces


def _decode_piece_of_evidence(kind: Any, row: dict[str, Any]) -> Any:
    row = {"subject": "", "detail": "", "amount": 0} | row
    saved_as = kind.saved_as | {"operation": "operation", "site": "site"}
    fields = {name: row[key] for name, key in saved_as.items() if key in row}
    for name in fields:
        if _field_types(kind)[name] is bool:
            fields[name] = bool(fields[name])
    return decode_fields(kind, fields)


def _encode_amounts(row: array[float]) -> list[float]:
    """Whole numbers are written without a point. Nearly every row has only those."""
    whole: list[float] = list(map(int, row))
    if whole == row.tolist():
        return whole
    return [int(n) if n.is_integer() else n for n in row]


def _decode_window(data: Any) -> Window:
    _require(type(data) is list and len(data) == len(Window._fields) and type(data[2]) is dict, "a window")
    start, length = decode(int, data[0]), decode(int, data[1])
    _require(length > 0, "a window with a length")
    for key, row in data[2].items():
        _require(type(row) is list and len(row) % 2 == 0 and {*map(type, row)} <= {int, float}, "slots and amounts")
        slots, amounts = row[::2], row[1::2]
        _require({*map(type, slots)} == {int} and 0 <= min(slots) <= max(slots) < SLOTS, "the numbers of slots")
        least = -_LIMIT if " " in key else 0  # only a counter can fall
        _require(least <= min(amounts) <= max(amounts) < _LIMIT and not math.isnan(sum(amounts)), "amounts in range")
    return Window(start, length, {key: array("d", row) for key, row in data[2].items()})


def _decode_numbers(data: Any) -> array[int]:
    is_whole = type(data) is list and {*map(type, data)} <= {int}
    _require(is_whole and (not data or 0 <= min(data) <= max(data) < _LIMIT), "a list of whole numbers")
    return array("q", data)


def _decode_period_times(data: Any) -> list[PeriodTime]:
    numbers = _decode_numbers(data)
    _require(len(numbers) % 3 == 0, "a start, a length and a time for each period")
    _require(all(seconds < _LIMIT // 10**9 for seconds in (*numbers[::3], *numbers[1::3])), "seconds in range")
    return [PeriodTime(*numbers[at : at + 3]) for at in range(0, len(numbers), 3)]


def _encode_whole_run(whole: WholeRun) -> dict[str, Any]:
    """Each place is written once, and a stack is a list of indexes."""
    places: dict[Place, int] = {}

    def indexes(stack: Stack) -> list[int]:
        return [places.setdefault(place, len(places)) for place in stack]

    def samples(seen: list[StackSamples]) -> list[Any]:
        return [[indexes(s.stack), s.samples, s.time_ns, s.waiting and round(s.waiting, 4)] for s in seen]

    def columns(seen: list[StackSamples]) -> dict[str, list[Any]]:
        """What else is known of the samples, each as a list beside theirs."""
        every = {name: [getattr(one, name) for one in seen] for name in _SAMPLE_COLUMNS}
        every["over_time"] = [[number for period in one.over_time for number in period] or None for one in seen]
        return {name: column for name, column in every.items() if any(value is not None for value in column)}

    def gap_row(gap: Gap) -> dict[str, Any]:
        return encode_fields(replace(gap, seen=[]), sparse=False) | {"seen": samples(gap.seen)} | columns(gap.seen)

    return {
        "sampler": whole.sampler,
        "sites": [
            encode_fields(replace(site, stack=()), sparse=False) | {"stack": indexes(site.stack)}
            for site in whole.sites
        ],
        "gaps": list(map(gap_row, whole.gaps)),
        "parts": {key: samples(seen) for key, seen in whole.parts.items()},
        "inside": {location: samples(seen) for location, seen in whole.inside.items()},
        "inside_columns": {location: columns(seen) for location, seen in whole.inside.items()},
        "ranks": whole.ranks,
        "sampled_s": whole.sampled_s,
        "called_from": {path: indexes(stack) for path, stack in whole.called_from.items()},
        "listings": encode(whole.listings),
        "places": [[*place[:9], list(map(list, place.loops)), list(map(list, place.branches))] for place in places],
        "in_generators": [at for place, at in places.items() if place.is_generator],
        "holds": [[at, list(place.holds)] for place, at in places.items() if place.holds],
    }


def _decode_whole_run(data: Any) -> WholeRun:
    _require(type(data) is dict, "an object")

    def each(value: Any, kind: type) -> Any:
        _require(type(value) is kind, "a list" if kind is list else "an object")
        return value

    def record(row: Any, *kinds: Any) -> list[Any]:
        _require(len(each(row, list)) == len(kinds), f"a list of {len(kinds)} values")
        return [decode(kind, value) if kind else value for kind, value in zip(kinds, row, strict=True)]

    def place(row: Any) -> Place:
        *plain, loops, branches = record(row, str, str, int, int, int, bool, str, bool, bool, None, None)
        loops = tuple(LoopPart(*record(loop, int, int, int)) for loop in each(loops, list))
        branches = tuple(tuple(record(branch, int, int)) for branch in each(branches, list))
        return Place._make([*plain, loops, branches, False, ()])

    def stack(indexes: Any) -> Stack:
        _require(all(type(at) is int and 0 <= at < len(places) for at in each(indexes, list)), "indexes of places")
        return tuple(places[at] for at in indexes)

    def samples(rows: Any) -> list[StackSamples]:
        decoded = (record(row, None, int, int, float | None) for row in each(rows, list))
        return [StackSamples(stack(indexes), *rest) for indexes, *rest in decoded]

    def with_columns(seen: list[StackSamples], columns: Any) -> list[StackSamples]:
        for name in _SAMPLE_COLUMNS.keys() & each(columns, dict).keys():
            for one, value in zip(seen, record(columns[name], *[_SAMPLE_COLUMNS[name]] * len(seen)), strict=True):
                setattr(one, name, value)
        if "over_time" in columns:
            for one, numbers in zip(seen, record(columns["over_time"], *[None] * len(seen)), strict=True):
                one.over_time = _within(".over_time", _decode_period_times, numbers or [])
        _require(all(one.handed_from is None or one.handed_from < len(sites) for one in seen), "the numbers of sites")
        return seen

    def site(row: Any) -> CallSite:
        fields = {key: value for key, value in each(row, dict).items() if key != "stack"}
        found = decode_fields(CallSite, fields)
        _require(found.where in (MAIN, THREAD, TASK), "main, thread or task")
        return replace(found, stack=stack(row.get("stack")))  # type: ignore[no-any-return]

    def gap(row: Any) -> Gap:
        numbers = [*record(each(row, dict).get("sites"), None, None), row.get("survivor")]
        _require(all(type(n) is int for n in numbers) and numbers[2] >= UNKNOWN, "whole numbers")
        _require(all(NONE <= number < len(sites) for number in numbers[:2]), "the numbers of two sites")
        found = decode_fields(Gap, {key: row[key] for key in row.keys() - {"sites", "survivor", "seen"}})
        _require(found.where in (MAIN, THREAD, TASK), "main, thread or task")
        _require(len(found.is_measured) == 2, "two values of is_measured")
        seen = with_columns(samples(row.get("seen")), row)
        return replace(found, sites=numbers[:2], survivor=numbers[2], seen=seen)  # type: ignore[no-any-return]

    places = [_within(".places", place, row) for row in each(data.get("places"), list)]
    in_generators = set(_within(".in_generators", stack, data.get("in_generators", [])))
    places = [one._replace(is_generator=True) if one in in_generators else one for one in places]
    for row in each(data.get("holds", []), list):
        at, names = _within(".holds", record, row, int, list[str])
        _within(".holds", _require, at < len(places), "indexes of places")
        places[at] = places[at]._replace(holds=tuple(names))
    sites = [_within(".sites", site, row) for row in each(data.get("sites"), list)]
    is_in_order = all(one.handed_from is None or one.handed_from < at for at, one in enumerate(sites))
    _within(".sites", _require, is_in_order, "jobs that are handed from an earlier site")
    gaps = [_within(".gaps", gap, row) for row in each(data.get("gaps"), list)]
    inside = {key: _within(".inside", samples, rows) for key, rows in each(data.get("inside"), dict).items()}
    for key, seen in inside.items():
        _within(".inside_columns", with_columns, seen, each(data.get("inside_columns", {}), dict).get(key, {}))
    ranks = _within(".ranks", decode, dict[str, int], data.get("ranks", {}))
    parts = {key: _within(".parts", samples, rows) for key, rows in each(data.get("parts", {}), dict).items()}
    called_from = {key: _within(".called_from", stack, row) for key, row in each(data.get("called_from"), dict).items()}
    listings = _within(".listings", decode, list[Listing], data.get("listings", []))
    sampled_s = _within(".sampled_s", decode, list[int], data.get("sampled_s", []))
    _within(".sampled_s", _require, len(sampled_s) in (0, 2), "a start and an end")
    sampler = decode(str, data.get("sampler"))
    return WholeRun(sampler, sites, gaps, inside, parts, called_from, listings, ranks, sampled_s)


_SPECIAL: dict[Any, Callable[[Any], Any]] = {
    dict[TreeKey, Node]: _decode_trees,
    list[Evidence]: _decode_evidence,
    Node: _decode_tree,
    Histogram: _decode_histogram,
    Iteration: _decode_iteration,
    WholeRun: _decode_whole_run,
    Window: _decode_window,
}


def _require(holds: bool, expected: str) -> None:
    if not holds:
        raise BadValue(f": expected {expected}")


def _within(step: str, decoder: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return decoder(*arguments)
    except BadValue as error:
        raise BadValue(f"{step}{error}") from None
