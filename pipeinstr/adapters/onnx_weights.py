"""Reads a sample of the float32 weights in an ONNX file, without the onnx package and without reading all of it.

The file is a protobuf message: fields that each begin with their number and type, the nested ones with their length.
"""

from __future__ import annotations

from array import array
from collections.abc import Iterator
from itertools import islice
from typing import BinaryIO, NamedTuple

from pipeinstr.adapters.denormals import SMALLEST_TENSOR, per_million, spread

# The numbers of the fields that lead from the model to a tensor: a graph's initializers, and its nodes' attributes.
_GRAPH, _INITIALIZER, _NODE, _ATTRIBUTE, _TENSOR = 7, 5, 1, 5, 5
_DATA_TYPE, _FLOAT_DATA, _NAME, _RAW_DATA = 2, 4, 8, 9
_FLOAT32, _FLOAT_BYTES = 1, 4
_VARINT, _NESTED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_MAX_FIELDS = 20_000  # of one message
_RUNS_READ, _RUN_LENGTH = 13, 16  # in each tensor


class _Field(NamedTuple):
    number: int
    value: int  # or the length of a nested one
    start: int

    @property
    def is_large(self) -> bool:
        return self.value >= SMALLEST_TENSOR * _FLOAT_BYTES


def denormals_per_million(file: BinaryIO) -> int:
    """Weights that are kept in other files are not seen. Raises ValueError or IndexError for another format."""
    model = _Field(0, file.seek(0, 2), 0)
    tensors = []
    for graph in _nested(file, model, _GRAPH):
        for field in _fields(file, graph):
            if field.number == _INITIALIZER and field.is_large:
                tensors.append(field)
            elif field.number == _NODE and field.is_large:
                for attribute in _nested(file, field, _ATTRIBUTE):
                    tensors += _nested(file, attribute, _TENSOR)
    weights = (_floats_of(file, tensor) for tensor in spread(tensors))
    return per_million((data.value // _FLOAT_BYTES, _some_of(file, data)) for data in weights if data is not None)


def _floats_of(file: BinaryIO, tensor: _Field) -> _Field | None:
    fields = {field.number: field for field in _fields(file, tensor)}
    if _DATA_TYPE not in fields or fields[_DATA_TYPE].value != _FLOAT32:
        return None
    if name := fields.get(_NAME):
        file.seek(name.start)
        if b"embed" in file.read(min(name.value, 200)):  # its rows are only copied
            return None
    data = fields.get(_RAW_DATA) or fields.get(_FLOAT_DATA)
    return data if data is not None and data.is_large else None


def _some_of(file: BinaryIO, data: _Field) -> array[float]:
    numbers = array("f")
    step = (data.value // _FLOAT_BYTES - _RUN_LENGTH) // _RUNS_READ
    for run in range(_RUNS_READ):
        file.seek(data.start + run * step * _FLOAT_BYTES)
        numbers.frombytes(file.read(_RUN_LENGTH * _FLOAT_BYTES))
    return numbers


def _nested(file: BinaryIO, message: _Field, number: int) -> list[_Field]:
    return [field for field in _fields(file, message) if field.number == number and field.is_large]


def _fields(file: BinaryIO, message: _Field) -> list[_Field]:
    return list(islice(_read_fields(file, message), _MAX_FIELDS))


def _read_fields(file: BinaryIO, message: _Field) -> Iterator[_Field]:
    file.seek(message.start)
    while file.tell() < message.start + message.value:
        number, kind = divmod(_varint(file), 8)
        if kind == _VARINT:
            yield _Field(number, _varint(file), 0)
        elif kind == _NESTED:
            length = _varint(file)
            yield _Field(number, length, file.tell())
            file.seek(length, 1)
        elif kind in _FIXED_BYTES:
            file.seek(_FIXED_BYTES[kind], 1)
        else:
            raise ValueError("not a protobuf message")


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("not a protobuf message")
