"""Lists of configs. A config is a sequence of one-key dicts, one of which holds its tag."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

CaseConfig = Sequence[Mapping[str, Any]]


def cross_product_configs(**axes: Iterable[Any]) -> list[CaseConfig]:
    """Every combination. `tags` is an axis like the others."""
    choices = [[{name: value} for value in _listed(values)] for name, values in axes.items()]
    return list(itertools.product(*choices))


def config_list(
    attr_names: Sequence[str],
    attrs: Iterable[Sequence[Any]],
    tags: Iterable[str],
    cross_product_configs: Mapping[str, Iterable[Any]] | None = None,
) -> list[CaseConfig]:
    """Each row of `attrs`, with every combination of `cross_product_configs`. The tags are joined with `_`."""
    combinations = _cross_product(**(cross_product_configs or {}))
    rows = [[{name: value} for name, value in row.items()] for row in op_list(attr_names, attrs)]
    return [[*row, _tag(tags), *combination] for row in rows for combination in combinations]


def random_sample_configs(
    *, probs: Mapping[str, Sequence[float]], total_samples: int, tags: Iterable[str], **axes: Sequence[Any]
) -> list[CaseConfig]:
    """Samples with replacement, the same in every process. An axis with no weights is sampled evenly."""
    for name, weights in probs.items():
        if len(weights) != len(axes.get(name, ())):
            raise ValueError(f"probs has {len(weights)} weights for {name}, which has {len(axes.get(name, ()))} values")
    draw = random.Random(" ".join(axes)).choices
    configs: list[CaseConfig] = []
    for _ in range(total_samples):
        drawn = [{name: draw(values, probs.get(name))[0]} for name, values in axes.items()]
        configs.append([*drawn, _tag(tags)])
    return configs


def attr_probs(**probs: Sequence[float]) -> dict[str, Sequence[float]]:
    return probs


def op_list(attr_names: Sequence[str], attrs: Iterable[Sequence[Any]]) -> list[dict[str, Any]]:
    """A dict for each row of `attrs`. For operators, the names are `op_name` and `op_func`."""
    rows = list(attrs)
    for row in rows:
        if len(row) > len(attr_names):
            raise ValueError(f"the row {row!r} has more values than there are attr_names, {list(attr_names)}")
    return [dict(zip(attr_names, row, strict=False)) for row in rows]


def numpy_random(dtype: Any, *shape: int) -> Any:
    return np.random.random(shape).astype(dtype)


_cross_product = cross_product_configs  # for `config_list`, whose argument hides that name


def _listed(values: Iterable[Any]) -> Iterable[Any]:
    return [values] if isinstance(values, str) else values


def _tag(tags: Iterable[str]) -> dict[str, str]:
    return {"tags": "_".join(_listed(tags))}
