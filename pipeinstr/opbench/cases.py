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
from typing import Any, NamedTuple

import numpy as np
import torch

from pipeinstr.opbench.base import ALL_GRADIENTS, NO_GRADIENTS, TorchBenchmarkBase
from pipeinstr.opbench.configs import CaseConfig

Operator = Mapping[str, Any]


class _Rehearsal(NamedTuple):
    module_name: str
    auto_sets: int


@dataclass(frozen=True)
class OperatorCase:
    """One benchmark class with one config, forward or backward."""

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
        return self.evident_name or self._rehearsal.module_name

    @property
    def evident_name(self) -> str | None:
        """The module's name, if its source shows it."""
        benchmark: Any = self.benchmark
        names = _names_set_in_source(benchmark)
        if names is None or len(names) > 1:
            return None
        return names[0] if names else self._default_name

    @property
    def gradient_inputs(self) -> int:
        return self._rehearsal.auto_sets if self.backward else 0

    def name(self, gradients: int | None = None, module_name: str | None = None) -> str:
        """`gradients` picks a variant: all of them, or one counted from 1."""
        parts = [module_name or self.module_name]
        for key, value in self.parameters.items():
            shown = int(value) if isinstance(value, bool) else value
            parts.append(f"{shown}" if key == "device" else f"{key}{shown}")
        if gradients is not None:
            parts.append(f"bwd{gradients or 'all'}")
        return "_".join(parts).replace(" ", "")

    def build(self, gradients: int) -> TorchBenchmarkBase:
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
    def _rehearsal(self) -> _Rehearsal:
        """The module's name and its calls of auto_set, from an `init` on tensors that have no storage."""
        gradients = ALL_GRADIENTS if self.backward else NO_GRADIENTS
        try:
            with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True):
                module = self.build(gradients)
        except Exception:  # it needs real values
            try:
                module = self.build(gradients)
            except Exception:  # running it will report that
                return _Rehearsal(self._default_name, 0)
        return _Rehearsal(module.module_name(), module._auto_sets)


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
        is_its_init_used = vars(cls).get("init") is getattr(benchmark, "init", None)
        always_run = _top_level_of_init(tree) if is_its_init_used else []
        for call in ast.walk(tree):
            if isinstance(call, ast.Call) and getattr(call.func, "attr", None) == "set_module_name":
                if not (call in always_run and call.args and isinstance(call.args[0], ast.Constant)):
                    return None
                names.append(str(call.args[0].value))
    return names


def _top_level_of_init(tree: ast.AST) -> list[ast.expr | None]:
    """The expression of each statement that is directly in `init`."""
    inits = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == "init"]
    return [getattr(statement, "value", None) for init in inits for statement in init.body]
