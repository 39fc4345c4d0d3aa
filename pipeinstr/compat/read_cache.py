"""INFER_BENCHMARK_USE_CACHE_FOR_READ: keeps the results of read operations, to take the disk out of a benchmark."""

from __future__ import annotations

import copy
import inspect
import os
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import suppress
from typing import Any

from pipeinstr.common.interrupts import raise_if_interrupt
from pipeinstr.instrument.wrappers import Function, disguise, is_kind
from pipeinstr.record.recorder import Recorder

_CAPACITY = 128


def cached_function(recorder: Recorder, name: str, target: Function) -> Function:
    """`target`, untimed, with copies of its latest results given back for the same arguments."""
    if is_kind(inspect.isgeneratorfunction, target) or is_kind(inspect.isasyncgenfunction, target):
        raise RuntimeError(f"{name} is a generator function, so it cannot be cached as a read operation")
    cache = _Cache(recorder, name)
    key_of = _key_of_call  # the wrappers run in their target's globals

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        key = key_of(args, kwargs)
        hit = cache.get(key)
        return hit[0] if hit else cache.keep(key, target(*args, **kwargs))

    async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
        key = key_of(args, kwargs)
        hit = cache.get(key)
        return hit[0] if hit else cache.keep(key, await target(*args, **kwargs))

    return disguise(async_wrapper if is_kind(inspect.iscoroutinefunction, target) else wrapper, target)


class _Cache:
    def __init__(self, recorder: Recorder, name: str) -> None:
        self._recorder = recorder
        self._name = name
        self._results: OrderedDict[Hashable, Any] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Cache, (self._recorder, self._name)

    def get(self, key: Hashable | None) -> tuple[Any, ...]:
        """A copy of the result, alone in a tuple, or an empty tuple."""
        try:
            self._results.move_to_end(key)
            return (copy.deepcopy(self._results[key]),)
        except Exception as error:  # absent, just evicted by another thread, or an argument's __eq__ raised
            raise_if_interrupt(error)
            return ()

    def keep(self, key: Hashable | None, result: Any) -> Any:
        if key is None:
            self._note_bypass("an argument cannot be keyed. Pass paths, numbers or strings")
            return result
        try:
            self._results[key] = copy.deepcopy(result)
        except Exception as error:
            raise_if_interrupt(error)
            self._note_bypass("its result cannot be copied. Return plain data")
        if len(self._results) > _CAPACITY:
            with suppress(KeyError):
                self._results.popitem(last=False)
        return result

    def _note_bypass(self, cause: str) -> None:
        self._recorder.note(f"Some calls of {self._name} bypassed the read cache, because {cause}.")


def _key_of_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable | None:
    try:
        return _key_of(args), _key_of(dict(sorted(kwargs.items())))
    except Exception as error:  # unhashable, or it contains itself
        raise_if_interrupt(error)
        return None


def _key_of(value: object) -> Hashable:
    """Equal only for values that a reader would treat alike. Raises for one whose changes we would miss."""
    kind: Any = type(value)
    if isinstance(value, list | tuple):
        return kind, tuple(map(_key_of, value))
    if isinstance(value, dict):
        return kind, tuple((_key_of(key), _key_of(element)) for key, element in value.items())
    if isinstance(value, set | frozenset):
        return kind, frozenset(map(_key_of, value))
    if isinstance(value, str | bytes | os.PathLike):
        return kind, os.fspath(value), _file_state(value)
    if isinstance(value, float):
        return kind, repr(value)
    if isinstance(value, Iterator) or getattr(value, "shape", ()) != () or hasattr(kind, "__torch_function__"):
        raise TypeError("files, iterators and tensors change without their hash changing")
    hash(value)
    return kind, value


def _file_state(path: str | bytes | os.PathLike[str]) -> Hashable:
    try:
        state = os.stat(path)
    except (OSError, ValueError) as error:
        raise_if_interrupt(error)
        return None
    return state.st_dev, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns
