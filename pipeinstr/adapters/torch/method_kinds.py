"""Tells a module's method that only runs the network from one that does other work too, before its first call.

In doubt the answer is no. The modules that the method calls then get the rows, and its own code is not taken for
inference.
"""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

from pipeinstr.adapters.torch import method_code
from pipeinstr.instrument.torch_modules import has_parameters

_CHANGES_MODEL = re.compile(r"_?(set|load|save|init|reset|resize|register|update|export|fit|train)(ing)?(_|$)")
_OTHER_WORK = re.compile(
    r"(^|_)nms|non_?max|(pre|post)_?process|tokeniz|^(processor|generate|open|sorted|backward|copy_)$", re.IGNORECASE
)
_OTHER_PACKAGES = {
    *("numpy", "scipy", "pandas", "sklearn", "faiss", "skimage", "cv2", "PIL", "librosa", "soundfile"),
    *("json", "pickle", "requests", "httpx", "urllib"),
}
_MAX_FUNCTIONS = 64


def has_tensor(inputs: Any, depth: int = 3) -> bool:
    if isinstance(inputs, sys.modules["torch"].Tensor):
        return True
    if isinstance(inputs, Mapping):
        inputs = list(inputs.values())
    return depth > 0 and isinstance(inputs, list | tuple) and any(has_tensor(part, depth - 1) for part in inputs[:16])


def only_runs_network(module: Any, method: FunctionType) -> bool:
    """Whether it uses the module's weights, and neither it nor what it calls shows a sign of any other step."""
    if _CHANGES_MODEL.match(method.__name__) or _OTHER_WORK.search(method.__name__):
        return False
    survey = _Survey()
    return survey.uses_weights(method, module) and not survey.found_other_work


class _Survey:
    """Follows a method into the methods that it names, and into the program's own functions."""

    def __init__(self) -> None:
        self.found_other_work = False
        self._torch = sys.modules["torch"]
        self._seen: dict[tuple[FunctionType, int], bool] = {}

    def uses_weights(self, function: FunctionType, owner: Any) -> bool:
        """`owner` is its `self`, or None."""
        key = function, id(owner)
        if key not in self._seen:
            self._seen[key] = False
            # A timed call inside has a row and a stage of its own.
            self.found_other_work |= hasattr(function, "_pipeinstr") or len(self._seen) > _MAX_FUNCTIONS
            function = inspect.unwrap(function)
            if not self.found_other_work and isinstance(function, FunctionType):
                self._seen[key] = self._read(function, owner)
        return self._seen[key]

    def _read(self, function: FunctionType, owner: Any) -> bool:
        code = function.__code__
        reading = method_code.read(code, code.co_varnames[0] if owner is not None and code.co_argcount else None)
        self.found_other_work |= any(map(_OTHER_WORK.search, reading.names))
        layer_lines, runs_whole = set(), "forward" in reading.names
        for global_name, attributes, line in reading.references:
            if global_name is not None:
                if self._follow(function.__globals__.get(global_name), attributes):
                    layer_lines.add(line)
            elif attributes in ((), ("forward",)):
                runs_whole |= self._is_module(owner)
            elif self._follow(owner, attributes):
                layer_lines.add(line)
        # A loop that runs no layer is a step of the program's own. A library's loops are over shapes and settings.
        if not _is_in_library(function):
            self.found_other_work |= any(layer_lines.isdisjoint(loop) for loop in reading.loops)
        return bool(layer_lines) or runs_whole

    def _follow(self, value: Any, attributes: tuple[str, ...]) -> bool:
        """Whether `value.a.b` computes with weights. It reads no property, since that would run the program's code."""
        owner = None
        for name in attributes:
            if _package_of(value) in _OTHER_PACKAGES:
                break
            if issubclass(type(value), self._torch.Tensor):
                is_description = name in ("device", "dtype", "shape", "size", "ndim", "is_cuda", "requires_grad")
                return issubclass(type(value), self._torch.nn.Parameter) and not is_description
            if self._is_module(value) and name in ("forward", "children", "values", "items"):
                break
            owner, value = value, self._attribute(value, name)
        self.found_other_work |= _package_of(value) in _OTHER_PACKAGES
        if self._is_module(value):
            return has_parameters(value)
        if type(value) is staticmethod:
            owner, value = None, value.__func__
        elif type(value) is not FunctionType and not issubclass(type(value), type):
            owner, value = value, inspect.getattr_static(type(value), "__call__", None)
        if type(value) is not FunctionType:
            return issubclass(type(owner), self._torch.nn.Parameter)
        if _package_of(value) == "torch" or (_is_in_library(value) and not self._is_module(owner)):
            self.found_other_work |= hasattr(value, "_pipeinstr")
            return False
        return self.uses_weights(value, None if issubclass(type(owner), ModuleType | type) else owner)

    def _attribute(self, value: Any, name: str) -> Any:
        if self._is_module(value):
            for members in (value._modules, value._parameters):
                if name in members:
                    return members[name]
        found = inspect.getattr_static(value, name, None)
        return inspect.getattr_static(found, "watched_function", found)

    def _is_module(self, value: Any) -> bool:
        return issubclass(type(value), self._torch.nn.Module)


def _package_of(value: Any) -> str:
    if issubclass(type(value), ModuleType):
        name = inspect.getattr_static(value, "__name__", "")
    else:
        name = (value if issubclass(type(value), FunctionType | type) else type(value)).__module__
    return str(name).partition(".")[0]


def _is_in_library(function: FunctionType) -> bool:
    filename = getattr(inspect.unwrap(function), "__code__", function.__code__).co_filename
    return (
        "site-packages" in filename or "dist-packages" in filename or _package_of(function) in sys.stdlib_module_names
    )
