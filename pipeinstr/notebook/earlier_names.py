"""After `from joblib import load` or `predict = model.predict`, a name holds what a later hook has replaced."""

from __future__ import annotations

import sys
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

from pipeinstr.common.interrupts import ignoring
from pipeinstr.program.origins import origins_here

_MAX_WRAPPERS = 10


def point_at_hooks(variables: dict[str, Any]) -> None:
    """Give such names, among the notebook's `variables` and in the user's own modules, what is there now."""
    for namespace in (variables, *_your_modules()):
        for name, value in list(namespace.items()):
            if type(value) in (FunctionType, MethodType, BuiltinMethodType):
                with ignoring(Exception):
                    current = _look_up_again(value)
                    if _is_hook_on(current, value):
                        namespace[name] = current


def _your_modules() -> list[dict[str, Any]]:
    """The namespace of each."""
    namespaces = []
    for module in sys.modules.copy().values():
        if type(module) is ModuleType:
            file = vars(module).get("__file__")
            if isinstance(file, str) and origins_here().is_yours(file):
                namespaces.append(vars(module))
    return namespaces


def _look_up_again(function: Any) -> Any:
    owner = getattr(function, "__self__", None)
    if owner is None or isinstance(owner, ModuleType):
        return vars(sys.modules[function.__module__])[function.__name__]
    return getattr(owner, function.__name__)


def _is_hook_on(current: Any, earlier: Any) -> bool:
    """Whether only wrappers of ours lie between them. The user may have kept the original of a patch of their own."""
    outer = getattr(current, "__func__", current)
    inner = getattr(earlier, "__func__", earlier)
    if type(earlier) is BuiltinMethodType and not isinstance(earlier.__self__, ModuleType):
        return _is_ours(outer)
    for _ in range(_MAX_WRAPPERS):
        if outer is inner or not _is_ours(outer):
            break
        outer = outer.__wrapped__
    return outer is inner and current != earlier


def _is_ours(function: object) -> bool:
    return type(function) is FunctionType and origins_here().is_ours(function.__code__.co_filename)
