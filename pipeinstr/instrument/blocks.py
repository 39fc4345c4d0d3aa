"""Times `with` blocks."""

from __future__ import annotations

import sys
from types import CodeType, FrameType
from typing import Any

from pipeinstr.instrument.sites import Items, Options, Site
from pipeinstr.model.amounts import as_amount
from pipeinstr.model.roles import Form
from pipeinstr.record import core
from pipeinstr.record.recorder import Recorder

_MAX_SITES = 1000


class Block(core.Block):
    __slots__ = ()

    if sys.version_info >= (3, 14) and core.RECORDER == "compiled":
        # Here a signal is handled just after a built-in `__enter__` returns, and `__exit__` is then never called.
        # None is handled after an attribute is read, or after a Python function returns.
        _entered: Any = property(core.Block.__enter__)

        def __enter__(self) -> None:
            return self._entered

    def __reduce__(self) -> tuple[object, ...]:
        return Block, (self.site,)

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.__exit__(kind)


class Blocks:
    """Remembers the site of each `span` line, since making one costs many times more than timing the block."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._sites: dict[tuple[Any, ...], tuple[CodeType, Site]] = {}
        self.latest: dict[str, Block] = {}  # by name

    def make(self, caller: FrameType, name: str, stage: str | None, items: Items) -> Block:
        if items is not None and not callable(items):
            items = as_amount(items, "items")
        code = caller.f_code
        key = (id(code), caller.f_lasti, name, stage, items)
        known = self._sites.get(key)
        if known is None:
            if len(self._sites) >= _MAX_SITES:
                self._sites.clear()
                self.latest.clear()
            options = Options(name, stage=stage, items=items, form=Form.BLOCK)
            known = self._sites[key] = code, Site(self._recorder, line_of(caller), options)
        latest = self.latest[name] = Block(known[1])
        latest.code, latest.offset, latest.stage, latest.items = code, caller.f_lasti, stage, items
        return Block(known[1])


def line_of(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
