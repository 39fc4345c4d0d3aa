"""Which cases the flags ask for. The cheap tests come first, so that most cases are never built."""

from __future__ import annotations

import argparse
from functools import cache

import torch

from pipeinstr.analysis.wording import listed
from pipeinstr.opbench.base import ALL_GRADIENTS
from pipeinstr.opbench.cases import OperatorCase

_DEVICE_KINDS = ("cuda", "xpu", "mps")


def select(cases: list[OperatorCase], flags: argparse.Namespace) -> list[OperatorCase]:
    available = [case for case in cases if all(map(_is_present, case.parameters.values()))]
    chosen = [case for case in available if _is_wanted(case, flags)]
    if not chosen:
        facts = {
            "tags": [case.tag for case in available],
            "operators": [case.evident_name or "others (see --list-ops)" for case in available],
            "devices": [case.device for case in available if case.device],
            "names": [case.name() for case in available[:3] if case.evident_name],
        }
        there_are = "; ".join(f"{what}: {listed(values, 40)}" for what, values in facts.items() if values)
        raise ValueError(f"no case matches. There are {there_are or 'no cases for the devices of this machine'}")
    return chosen


def variants(inputs: int) -> list[int | None]:
    """For a case with this many inputs that auto_set decides on."""
    return [ALL_GRADIENTS, *range(1, inputs + 1)] if inputs else [None]


def names_of(case: OperatorCase) -> list[str]:
    return [case.name(variant) for variant in variants(case.gradient_inputs)]


def _is_wanted(case: OperatorCase, flags: argparse.Namespace) -> bool:
    if flags.forward_only and case.backward:
        return False
    if flags.device and case.device and flags.device not in (case.device, case.device.partition(":")[0]):
        return False
    if not flags.test_name and flags.tag_filter not in ("all", case.tag):
        return False
    if flags.operators and case.module_name not in flags.operators:
        return False
    if flags.operator_range and case.module_name[:1].lower() not in flags.operator_range:
        return False
    if flags.test_name:
        return flags.test_name.startswith(case.name()) and flags.test_name in names_of(case)
    return True


def _is_present(value: object) -> bool:
    """False for a parameter that names a device which this machine lacks."""
    if not isinstance(value, str | torch.device):
        return True
    kind, _, index = str(value).partition(":")
    if kind not in _DEVICE_KINDS:
        return True
    number = int(index) if index.isdecimal() else 0
    return number < _device_count(kind)


@cache
def _device_count(kind: str) -> int:
    return int(getattr(torch, kind).device_count())
