"""scikit-learn's estimators, and the boosters of XGBoost and LightGBM. They take a table with a row for each input."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from pipeinstr.tune.change import Change
from pipeinstr.tune.copies import is_a
from pipeinstr.tune.inputs import Inputs
from pipeinstr.tune.libraries.library import Library, loop_over
from pipeinstr.tune.libraries.tensors import split_by_rows
from pipeinstr.tune.outputs import Output, leaves_of

_PANDAS = ("pandas:DataFrame", "pandas:Series")
_SPARSE = ("scipy.sparse:spmatrix", "scipy.sparse:sparray")


class Estimator(Library):
    batch_sizes = (16, 64, 256)
    is_batched_from = 128

    def rows(self, inputs: Inputs) -> int:
        table = inputs.args[0] if inputs.args else ()
        if is_a(table, "xgboost.core:DMatrix"):
            return int(table.num_row())  # type: ignore[union-attr]
        return int(table.shape[0]) if hasattr(table, "shape") else len(table)

    def why_not_joined(self, samples: Sequence[Inputs]) -> str | None:
        if not all(sample.args for sample in samples):
            return "its inputs are given by keyword"
        if len({repr((type(sample.args[0]), sample.args[1:], sample.kwargs)) for sample in samples}) > 1:
            return "its calls differ in more than their rows"
        table = samples[0].args[0]
        if is_a(table, "xgboost.core:DMatrix"):
            return "a DMatrix cannot be joined to another: pass the rows themselves to inplace_predict"
        if not (isinstance(table, list | np.ndarray) or is_a(table, *_PANDAS, *_SPARSE)):
            return f"a {type(table).__name__} cannot be joined to another"
        return None

    def joined(self, samples: Sequence[Inputs]) -> Inputs:
        tables = [sample.args[0] for sample in samples]
        if isinstance(tables[0], list):
            return samples[0].with_first([row for table in tables for row in table])
        if is_a(tables[0], *_PANDAS):
            return samples[0].with_first(sys.modules["pandas"].concat(tables))
        if is_a(tables[0], *_SPARSE):
            return samples[0].with_first(sys.modules["scipy.sparse"].vstack(tables))
        return samples[0].with_first(np.concatenate(tables))

    def joined_change(self, change: Change, samples: Sequence[Inputs], calls: int) -> Change:
        table, written = samples[0].args[0], change.source.call.args[0]
        if isinstance(table, list):
            change, batch = loop_over(change, written, calls * max(map(self.rows, samples)), is_flat=True)
        else:
            change, batch = loop_over(change, written, calls)
            if is_a(table, *_PANDAS):
                change, batch = change.importing("import pandas as pd"), f"pd.concat({batch})"
            elif is_a(table, *_SPARSE):
                change, batch = change.importing("import scipy.sparse"), f"scipy.sparse.vstack({batch})"
            else:
                change, batch = change.importing("import numpy as np"), f"np.concatenate({batch})"
        # Another remedy may have put a method's call after the table.
        return change.but(new_call=change.call.with_first(change.call.args[0].replace(written, batch, 1)))

    def outputs(self, result: Any, given: Inputs, samples: Sequence[Inputs]) -> list[Output]:
        return split_by_rows(list(leaves_of(result)), [self.rows(sample) for sample in samples])
