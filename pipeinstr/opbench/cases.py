"""The registered cases, and what can be known of one without allocating its inputs."""

from __future__ import annotations

import ast
import copy
import inspect
import random
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch

from pipeinstr.opbench.base import TorchBenchmarkBase
from pipeinstr.opbench.configs import CaseConfig

ALL_GRADIENTS, NO_GRADIENTS = 0, -1
Operator = Mapping[str, Any]


@dataclass(frozen=True)
class OperatorCase:
    benchmark: type[TorchBenchmarkBase]
    parameters: dict[str, Any]
    tag: str
    backward: bool
    operator: Operator | None

    @property
    def device(self) -> str | None:
        return str(self.parameters["device"]) if "device" in self.parameters else None

    @property
    def input_config(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.parameters.items())

    @cached_property
    def module_name(self) -> str:
        """`init` sets it, so it is read from the source where that is plain, and else from a rehearsal."""
        return self.evident_name or self._rehearsal[0]

    @property
    def evident_name(self) -> str | None:
        benchmark: Any = self.benchmark
        names = _names_set_in_source(benchmark)
        if names is None or len(names) > 1:
            return None
        return names[0] if names else self._default_name

    @property
    def gradient_inputs(self) -> int:
        return self._rehearsal[1] if self.backward else 0

    def name(self, gradients: int | None = None, module_name: str | None = None) -> str:
        """`gradients` picks a variant: all of them, or one counted from 1."""
        parts = [module_name or self.module_name]
        for key, value in self.parameters.items():
            parts.append(f"{'' if key == 'device' else key}{int(value) if isinstance(value, bool) else value}")
        if gradients is not None:
            parts.append(f"bwd{gradients or 'all'}")
        return "_".join(parts).replace(" ", "")

    def build(self, gradients: int) -> Any:
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(0)
        module = self.benchmark()
        module._wanted_gradient, module._is_backward = gradients, self.backward
        arguments = copy.deepcopy(self.parameters)
        if self.operator is not None:
            module.set_module_name(self.operator["op_name"])
            arguments["op_func"] = self.operator["op_func"]
        module.init(**arguments)
        return module

    @property
    def _default_name(self) -> str:
        return self.benchmark.__name__ if self.operator is None else str(self.operator["op_name"])

    @cached_property
    def _rehearsal(self) -> tuple[str, int]:
        """The module's name and its calls of auto_set, from an `init` on tensors that have no storage."""
        gradients = ALL_GRADIENTS if self.backward else NO_GRADIENTS
        try:
            with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
                module = self.build(gradients)
        except Exception:  # it needs real values
            try:
                module = self.build(gradients)
            except Exception:  # running it will report that
                return self._default_name, 0
        return module.module_name(), module._auto_sets


registered: list[OperatorCase] = []


def generate_pt_test(configs: Iterable[CaseConfig], pt_bench_op: type[TorchBenchmarkBase]) -> None:
    _register([None], configs, pt_bench_op, backward=False)


def generate_pt_gradient_test(configs: Iterable[CaseConfig], pt_bench_op: type[TorchBenchmarkBase]) -> None:
    _register([None], configs, pt_bench_op, backward=True)


def generate_pt_tests_from_op_list(
    ops_list: Iterable[Operator], configs: Iterable[CaseConfig], pt_bench_op: type[TorchBenchmarkBase]
) -> None:
    _register(ops_list, configs, pt_bench_op, backward=False)


def generate_pt_gradient_tests_from_op_list(
    ops_list: Iterable[Operator], configs: Iterable[CaseConfig], pt_bench_op: type[TorchBenchmarkBase]
) -> None:
    _register(ops_list, configs, pt_bench_op, backward=True)


def _register(
    operators: Iterable[Operator | None],
    configs: Iterable[CaseConfig],
    benchmark: type[TorchBenchmarkBase],
    backward: bool,
) -> None:
    merged = [{name: value for part in config for name, value in part.items()} for config in configs]
    for operator in operators:
        for values in merged:
            if "tags" not in values:
                raise ValueError(f"a config of {benchmark.__name__} has no tags: {values}")
            parameters = {name: value for name, value in values.items() if name != "tags"}
            registered.append(OperatorCase(benchmark, parameters, str(values["tags"]), backward, operator))


@cache
def _names_set_in_source(benchmark: Any) -> list[str] | None:
    """The literal arguments of the class's calls of set_module_name, or None if there is more to it than that."""
    names = []
    for cls in benchmark.__mro__[: benchmark.__mro__.index(TorchBenchmarkBase)]:
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
        except (OSError, TypeError, SyntaxError):
            return None
        if "module_name" in vars(cls) or "user_given_name" in ast.unparse(tree):
            return None
        inits = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == "init"]
        is_in_use = vars(cls).get("init") is getattr(benchmark, "init", None)
        always_run = [getattr(line, "value", None) for init in inits if is_in_use for line in init.body]
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", None) == "set_module_name":
                if not (call in always_run and call.args and isinstance(call.args[0], ast.Constant)):
                    return None
                names.append(str(call.args[0].value))
    return names
