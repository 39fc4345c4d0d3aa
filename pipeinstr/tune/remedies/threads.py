"""Runs the model on another number of threads, or an estimator with another n_jobs."""

from __future__ import annotations

import copy
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pipeinstr.launch.metadata import usable_cores
from pipeinstr.tune.copies import is_a
from pipeinstr.tune.keeper import ESTIMATOR
from pipeinstr.tune.libraries.sessions import Session
from pipeinstr.tune.remedy import Remedy
from pipeinstr.tune.replay import Replay
from pipeinstr.tune.skip import Skip
from pipeinstr.tune.variant import Variant

_BOOSTERS = ("xgboost.core:Booster", "lightgbm.basic:Booster")


def settings(replay: Replay) -> list[int]:
    now = _threads_now(replay)
    cores = usable_cores()
    counts = sorted({1, max(cores // 2, 1), cores} - {now})
    if now is None or not counts:
        return []
    if replay.plan.is_concurrent:
        raise Skip("its calls ran side by side, and a replay makes one at a time: use pipeinstr sweep")
    return counts


def _threads_now(replay: Replay) -> int | None:
    """0 if the library chooses, and None if it has no such setting."""
    model = replay.kept.model
    if replay.kept.modes is not None:
        return replay.kept.modes.threads
    if isinstance(replay.library, Session):
        return int(model.get_session_options().intra_op_num_threads)
    if is_a(model, *_BOOSTERS):
        return 0
    jobs = set(_jobs(model).values()) if replay.kept.kind == ESTIMATOR else set()
    if len(jobs) != 1:
        return 0 if jobs else None
    count = jobs.pop()
    if count is None:
        return 1 if type(model).__module__.startswith("sklearn.ensemble") else 0
    return int(count) if count > 0 else usable_cores() + 1 + int(count)


def _jobs(estimator: Any) -> dict[str, Any]:
    return {name: value for name, value in estimator.get_params().items() if name.rpartition("__")[2] == "n_jobs"}


def apply(variant: Variant, count: int) -> Variant:
    replay, change = variant.replay, variant.change
    name, summary = replay.source.model, f"{count} thread{'' if count == 1 else 's'}"
    if replay.kept.modes is not None:
        change = change.importing("import torch").with_once(f"torch.set_num_threads({count})")
        return variant.but(summary, modes=(*variant.modes, partial(_torch_threads, count)), change=change)
    if isinstance(replay.library, Session):
        change = change.importing("import onnxruntime").with_once(
            "options = onnxruntime.SessionOptions()  # or those that the session has now",
            f"options.intra_op_num_threads = {count}",
            f"{name} = onnxruntime.InferenceSession({replay.library.written_path()}, options)",
        )
        return variant.but(summary, model=replay.library.new_session(count), change=change)
    if is_a(variant.model, "lightgbm.basic:Booster"):
        keywords = variant.keywords | {"num_threads": count}
        return variant.but(summary, keywords=keywords, change=change.with_keywords(num_threads=str(count)))
    model = copy.deepcopy(variant.model)
    if is_a(model, "xgboost.core:Booster"):
        model.set_param("nthread", count)
        return variant.but(summary, model=model, change=change.with_once(f"{name}.set_param('nthread', {count})"))
    parameters = dict.fromkeys(_jobs(model), count)
    model.set_params(**parameters)
    written = ", ".join(f"{parameter}={count}" for parameter in parameters)
    return variant.but(f"n_jobs={count}", model=model, change=change.with_once(f"{name}.set_params({written})"))


@contextmanager
def _torch_threads(count: int) -> Iterator[None]:
    torch = sys.modules["torch"]
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


REMEDY = Remedy("threads", settings, apply, depends_on_others=True)
