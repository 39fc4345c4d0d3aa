"""Mistakes in how a model is loaded or run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.wording import percent
from pipeinstr.model.evidence import (
    Denormals,
    Gradients,
    GrowingSequence,
    Loads,
    NoKvCache,
    SlowDtype,
    TrainingMode,
    of_all_processes,
)
from pipeinstr.model.roles import Role
from pipeinstr.model.stacks import IMPORT, Stack
from pipeinstr.model.tree import Node, descend

RELOAD = FindingKind("reload", is_about_its_row=True)
AUTOGRAD = FindingKind("autograd", likely_saves=0.05, trial="inference-mode")
TRAIN_MODE = FindingKind("train-mode", always_matters=True, likely_saves=0.1)
KV_CACHE_OFF = FindingKind(
    "kv-cache-off", slows_the_model="It generates without its cache.", likely_saves=0.7, trial="kv-cache"
)
SLOW_DTYPE = FindingKind(
    "slow-dtype", slows_the_model="Its weights are of a slow type.", likely_saves=0.55, trial="float32"
)
DENORMALS = FindingKind(
    "denormals", slows_the_model="Its weights are denormal.", likely_saves=0.7, trial="flush-denormals"
)
# Intel's processors take many times as long over a denormal number. Most others lose little or nothing.
_HARMLESS_DENORMALS = replace(DENORMALS, slows_the_model="", likely_saves=0.05)

_Setting = TypeVar("_Setting", Gradients, TrainingMode)
_RELOADS = 3
_ONE_OFF_RATIO, _WORTH_MOVING = 3, 0.05
_MANY_STEPS = 8
_WHY_SLOW = {"float64": "twice the size of float32", "bfloat16": "which this CPU has to emulate"}


def reload(case: Case) -> Iterator[Finding]:
    rows = [(root, node) for root in case.outermost for node in descend([root]) if node.role is Role.LOADING]
    most_loads = _most_loads_by_loader(case)
    times = {node: min(node.calls, most_loads[node.name]) for _, node in rows}
    repeated = [(root, node) for root, node in rows if times[node] >= _RELOADS]
    if not repeated:
        return
    root, largest = max(repeated, key=lambda pair: pair[1].total_ns)
    loads = [node for _, node in rows if times[node] >= _RELOADS or node.name == "load_state_dict"]
    once = sum(case.share_of([node]) * _one_off_ns(case, node) / (node.total_ns or 1) for node in loads)
    loading = max(case.share_of(loads) - once, 0)
    pieces = (piece for row in case.pipeline.sampled.values() for piece in row.pieces)
    building = case.share(sum(piece.time_ns for piece in pieces if _builds_a_model(piece.stack)))
    share = min(loading + building, 1)
    if once > share and share < _WORTH_MOVING:
        return
    what = _what_is_loaded(largest.name, is_only_loader=len(rows) == 1)
    seen = f"{what} is loaded {times[largest]:,} times{case.where(root)}, by {largest.name}: {case.size(share)}."
    yield case.finding(RELOAD, root, share, seen, f"Load it once, {case.before_the_passes}.")


def autograd(case: Case) -> Iterator[Finding]:
    for root, gradients in _set_for_training(case, Gradients):
        if share := case.inference_share(root):
            seen = (
                f"{gradients.model} runs with gradients on{case.where(root)}, and backward is never called. It takes "
                f"{case.size(share)}, and keeps every layer's output."
            )
            yield case.finding(AUTOGRAD, root, share, seen, "Run it under torch.inference_mode().")


def train_mode(case: Case) -> Iterator[Finding]:
    for root, mode in _set_for_training(case, TrainingMode):
        share = case.inference_share(root)
        seen = (
            f"{mode.model} runs in training mode{case.where(root)}, so its {mode.layer} changes the results. It "
            f"takes {case.size(share)}, and backward is never called."
        )
        yield case.finding(TRAIN_MODE, root, share, seen, "Call .eval() on it.")


def kv_cache_off(case: Case) -> Iterator[Finding]:
    for root, no_cache in case.evidence(NoKvCache):
        # The first token costs the same either way.
        if share := case.share_of(node for node in descend([root]) if node.name == "decode"):
            seen = (
                f"{no_cache.model} generates without its cache{case.where(root)}, so each token computes all before "
                f"it again. Decoding takes {case.size(share)}."
            )
            yield case.finding(KV_CACHE_OFF, root, share, seen, "Pass use_cache=True.")


def growing_sequence(case: Case) -> Iterator[Finding]:
    in_generate = {root for root, _ in case.evidence(NoKvCache)}
    for root, sequence in dict(case.evidence(GrowingSequence)).items():
        steps = max(node.calls for node in descend([root]))
        share = case.inference_share(root)
        if root in in_generate or steps < _MANY_STEPS or not share or case.trains:
            continue
        seen = (
            f"{sequence.model} gets a sequence that is one longer at each call{case.where(root)}, so it computes all "
            f"the earlier tokens again. It takes {case.size(share)}."
        )
        if sequence.cache_parameter:
            remedy = f"Pass it only the new token, and as {sequence.cache_parameter}= the cache from the call before."
        else:
            remedy = "If it is causal, keep each layer's keys and values, or its state, and pass only the new token."
        yield case.finding(KV_CACHE_OFF, root, share, seen, remedy)


def denormals(case: Case) -> Iterator[Finding]:
    is_intel = any("Intel" in shard.process.cpu for shard in case.run.shards)
    for root, weights in case.evidence(Denormals):
        share = case.inference_share(root)
        effect = (
            "which this CPU computes on far more slowly"
            if is_intel
            else "which slows some CPUs, though maybe not this one"
        )
        seen = (
            f"About {percent(weights.per_million / 1e6)} of the weights of {weights.model}{case.where(root)} are "
            f"denormal numbers, {effect}. It takes {case.size(share)}."
        )
        remedy = "Set the weights that are below 1.2e-38 in size to zero, or call torch.set_flush_denormal(True) first."
        if weights.runtime == "onnxruntime":
            remedy = 'Call add_session_config_entry("session.set_denormal_as_zero", "1") on the session\'s options.'
        yield case.finding(DENORMALS if is_intel else _HARMLESS_DENORMALS, root, share, seen, remedy)


def slow_dtype(case: Case) -> Iterator[Finding]:
    for root, weights in case.evidence(SlowDtype):
        share = case.inference_share(root)
        why = _WHY_SLOW.get(weights.dtype, "which most CPUs have to emulate")
        seen = (
            f"{weights.model} runs on the CPU with {weights.dtype} weights{case.where(root)}, {why}. "
            f"It takes {case.size(share)}."
        )
        remedy = "Convert it and its inputs with .float(), or load it with dtype=torch.float32."
        yield case.finding(SLOW_DTYPE, root, share, seen, remedy)


RULES = (reload, autograd, train_mode, kv_cache_off, growing_sequence, denormals, slow_dtype)


def _one_off_ns(case: Case, load: Node) -> float:
    """What the first load took beyond the others, as by importing the model's library. Loading once keeps that."""
    pieces = case.pipeline.inside.get(load, ())
    importing_ns = sum(piece.time_ns for piece in pieces if piece.stack and piece.stack[-1].function == IMPORT)
    slowest_ns, usual_ns = load.durations.high, load.durations.percentile(50) or 0
    if slowest_ns < _ONE_OFF_RATIO * usual_ns:
        return importing_ns
    return max(importing_ns, slowest_ns - usual_ns)


def _what_is_loaded(loader: str, is_only_loader: bool) -> str:
    if is_only_loader and loader.endswith((".load", ".load_file")):
        return "The same file"
    return "The tokenizer" if "Tokenizer" in loader else "The model"


def _most_loads_by_loader(case: Case) -> Counter[str]:
    """How often each loader has loaded one thing, where the processes that did so went on loading it."""
    most: Counter[str] = Counter()
    pieces = (piece for shard in case.run.shards for piece in shard.evidence if isinstance(piece, Loads))
    for loads in of_all_processes(piece for piece in pieces if piece.reloads):
        processes = loads.count - loads.reloads
        if loads.count >= _RELOADS * processes:
            most[loads.loader] = max(most[loads.loader], loads.count)
    return most


def _set_for_training(case: Case, kind: type[_Setting]) -> list[tuple[Node, _Setting]]:
    """A setting that was gone at a later call belonged to a warm-up."""
    if case.trains:
        return []
    found = case.evidence(kind)
    mended = {(root, piece.model) for root, piece in found if piece.is_gone}
    return [(root, piece) for root, piece in found if (root, piece.model) not in mended]


def _builds_a_model(stack: Stack) -> bool:
    constructors = (place for place in stack if place.function.endswith("__init__"))
    return any("/torch/nn/" in place.file.replace("\\", "/") for place in constructors)
