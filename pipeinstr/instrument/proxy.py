"""A stand-in that passes for its target.

wrapt's proxies would not do. Even its `AutoObjectProxy` makes any target look sized and a context manager.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from pipeinstr.common.forwarding import Forwarding

_Self = TypeVar("_Self", bound="Proxy")
_PROTOCOLS = (
    "repr str format bool eq ne lt le gt ge hash dir len length_hint iter reversed next contains getitem setitem "
    "delitem aiter anext enter exit aenter aexit set_name set delete add radd iadd mul rmul matmul or ror and rand "
    "rshift rrshift lshift"
)


class Proxy(Forwarding):
    """Attributes that start with `_self_` are the proxy's own."""

    def __new__(cls: type[_Self], wrapped: Any, *_: Any) -> _Self:
        base: Any = cls
        proxy: _Self = object.__new__(_with_protocols_of(base, wrapped.__class__))
        object.__setattr__(proxy, "__wrapped__", wrapped)
        return proxy

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_self_"):
            object.__setattr__(self, name, value)
        else:
            setattr(self.__wrapped__, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self.__wrapped__, name)


def is_proxy(value: object, kind: type[Proxy] = Proxy) -> bool:
    return issubclass(type(value), kind)


@lru_cache(maxsize=512)
def _with_protocols_of(base: type, kind: type) -> Any:
    """A subclass of `base` that has just those special methods which `kind` has."""

    def lookup(name: str) -> Any:
        return next((vars(parent)[name] for parent in kind.__mro__ if name in vars(parent)), None)

    own = {name for parent in base.__mro__[:-1] for name in vars(parent)}
    protocols = [f"__{name}__" for name in _PROTOCOLS.split()]
    namespace: dict[str, Any] = {name: _forwarder(name) for name in protocols if lookup(name) and name not in own}
    namespace |= {name: _attribute(name) for name in ("__dict__", "__doc__", "__module__")}
    if lookup("__get__") and hasattr(base, "_self_bind"):
        namespace["__get__"] = base._self_bind
    if fields := lookup("__dataclass_fields__"):
        namespace["__dataclass_fields__"] = fields
    return type(kind.__name__, (base,), namespace)


def _forwarder(name: str) -> Callable[..., Any]:
    def forward(self: Proxy, /, *args: Any) -> Any:
        wrapped = self.__wrapped__
        arguments = [wrapped if argument is self else argument for argument in args]
        return getattr(wrapped, name)(*arguments)

    return forward


def _attribute(name: str) -> property:
    return property(lambda self: getattr(self.__wrapped__, name))
