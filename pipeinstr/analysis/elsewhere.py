"""The run's time outside its main entry point, so that the verdict can rank all of it."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from pipeinstr.analysis.costs import OTHER, Cost, by_operation, costs_of, costs_of_setup
from pipeinstr.analysis.entries.account import Account, Wall, busy_ns
from pipeinstr.analysis.entries.pieces import last_name
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, Pipeline
from pipeinstr.model.labels import POSTPROCESSING
from pipeinstr.model.names import words_in
from pipeinstr.model.stacks import MAIN

_MODEL = r"(model|models|net|network|weights|checkpoint|ckpt|engine|pipeline|llm|predictor|detector|tokenizer)"
_PREPARES_A_MODEL = re.compile(
    rf"(load|build|create|init|get|read|compile|setup|make)( \w+)* {_MODEL}( \w+)*|from pretrained|warm ?up( \w+)*"
)
_IS_A_MODELS_CLASS = re.compile(rf"(\w+ )*{_MODEL}")


@dataclass
class Elsewhere:
    """Times are for the whole run, and shares are of all its work."""

    costs: list[Cost]  # largest first
    main_ns: float
    start_up: dict[str, float]  # by what it went to

    @property
    def time_ns(self) -> float:
        return sum(cost.ms for cost in self.costs) * NS_PER_MS

    @property
    def work_ns(self) -> float:
        return self.main_ns + self.time_ns


def elsewhere(account: Account, program: list[Cost], wall: Wall) -> Elsewhere:
    main, *others = account.pipelines
    others = [other for other in others if not (other.is_repeat or _ran_beside(other, main))]
    costs = [cost for other in others for cost in _for_the_whole_run(other)]
    start_up: dict[str, float] = {}
    if not main.is_request:  # a service starts once, and its main thread waits for as long as it runs
        loading_ns = sum(cost.ms for cost in program if _prepares_a_model(cost)) * NS_PER_MS
        start_up = {"imports": wall.imports, "loading": wall.loading + loading_ns}
        outside = [cost for cost in program if not _prepares_a_model(cost)]
        # What ran at the same time as the entry points did not add to the run.
        scale = min((wall.other - loading_ns) / (sum(cost.ms for cost in outside) * NS_PER_MS or 1), 1)
        costs += [replace(cost, ms=cost.ms * max(scale, 0)) for cost in outside] + costs_of_setup(account)
    found = Elsewhere(costs, busy_ns(main.roots), start_up)
    found.costs = by_operation([replace(cost, share=cost.ms * NS_PER_MS / (found.work_ns or 1)) for cost in costs])
    return found


def _ran_beside(other: Pipeline, main: Pipeline) -> bool:
    """Then it did not add to the run, and may only have waited for the main entry point. Routes take turns."""
    if other.entry is None or main.entry is None or (other.is_request and main.is_request):
        return False
    start, end = other.entry.started_ns, other.entry.ended_ns
    in_common = min(end, main.entry.ended_ns) - max(start, main.entry.started_ns)
    places = {site.where for pipeline in (main, other) for site in pipeline.sites.values()}
    return 2 * in_common > end - start and places != {MAIN}


def _for_the_whole_run(pipeline: Pipeline) -> list[Cost]:
    time_ms = busy_ns(pipeline.roots) / NS_PER_MS
    costs = []
    for cost in costs_of(pipeline):
        if cost.operation == OTHER:
            cost = replace(cost, name=pipeline.name, operation=pipeline.name)
        costs.append(replace(cost, ms=cost.share * time_ms))
    return costs


def _prepares_a_model(cost: Cost) -> bool:
    """By its name, for a library that no adapter knows."""
    name = last_name(cost.operation)
    pattern = _IS_A_MODELS_CLASS if name[:1].isupper() else _PREPARES_A_MODEL
    return cost.stage != POSTPROCESSING and bool(pattern.fullmatch(words_in(name)))
