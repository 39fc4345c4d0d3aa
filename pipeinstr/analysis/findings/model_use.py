"""Mistakes in how a model is loaded or run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.model import evidence
from pipeinstr.model.labels import LOADING
from pipeinstr.model.stacks import Stack
from pipeinstr.model.tree import Node, descend

RELOAD = FindingKind("reload")
AUTOGRAD = FindingKind("autograd")
TRAIN_MODE = FindingKind("train-mode", always_matters=True)
KV_CACHE_OFF = FindingKind("kv-cache-off", is_about_the_model=True)
SLOW_DTYPE = FindingKind("slow-dtype", is_about_the_model=True)

_RELOADS = 3
_WHY_SLOW = {"float64": "twice the size of float32", "bfloat16": "which this CPU has to emulate"}


def reload(case: Case) -> Iterator[Finding]:
    loads: Counter[tuple[str, str]] = Counter()
    for shard in case.run.shards:  # each process must load it once
        loads |= {(item.subject, item.detail): item.amount for item in shard.evidence if item.kind == evidence.LOADS}
    rows = [(root, node) for root in case.outermost for node in descend([root]) if node.form == LOADING]
    times = {
        node: min(node.calls, max((n for key, n in loads.items() if key[0] == node.name), default=0))
        for _, node in rows
    }
    repeated = [(root, node) for root, node in rows if times[node] >= _RELOADS]
    if not repeated:
        return
    root, largest = max(repeated, key=lambda pair: pair[1].total_ns)
    loading = case.share_of(node for _, node in rows if times[node] >= _RELOADS or node.name == "load_state_dict")
    pieces = (piece for row in case.pipeline.sampled.values() for piece in row.pieces)
    building = case.share(sum(piece.time_ns for piece in pieces if _builds_a_model(piece.stack)))
    share = min(loading + building, 1)
    what = _what_is_loaded(largest.name, is_only_loader=len(rows) == 1)
    seen = f"{what} is loaded {times[largest]:,} times{case.where(root)}, by {largest.name}: {case.size(share)}."
    before = "the loop" if case.is_written_loop else "the first call"
    yield case.finding(RELOAD, root, share, seen, f"Load it once, before {before}.")


def autograd(case: Case) -> Iterator[Finding]:
    for root, gradients in _set_for_training(case, evidence.GRADIENTS):
        if share := case.inference_share(root):
            seen = (
                f"{gradients.subject} runs with gradients on{case.where(root)}, and backward is never called. It takes "
                f"{case.size(share)}, and keeps every layer's output."
            )
            yield case.finding(AUTOGRAD, root, share, seen, "Run it under torch.inference_mode().")


def train_mode(case: Case) -> Iterator[Finding]:
    for root, mode in _set_for_training(case, evidence.TRAINING_MODE):
        share = case.inference_share(root)
        seen = (
            f"{mode.subject} runs in training mode{case.where(root)}, so its {mode.detail} changes the results. It "
            f"takes {case.size(share)}, and backward is never called."
        )
        yield case.finding(TRAIN_MODE, root, share, seen, "Call .eval() on it.")


def kv_cache_off(case: Case) -> Iterator[Finding]:
    for root, no_cache in case.seen(evidence.NO_KV_CACHE):
        # The first token costs the same either way.
        if share := case.share_of(node for node in descend([root]) if node.name == "decode"):
            seen = (
                f"{no_cache.subject} generates without its cache{case.where(root)}, so each token computes all before "
                f"it again. Decoding takes {case.size(share)}."
            )
            yield case.finding(KV_CACHE_OFF, root, share, seen, "Pass use_cache=True.")


def slow_dtype(case: Case) -> Iterator[Finding]:
    for root, weights in case.seen(evidence.SLOW_DTYPE):
        share = case.inference_share(root)
        why = _WHY_SLOW.get(weights.detail, "which most CPUs have to emulate")
        seen = (
            f"{weights.subject} runs on the CPU with {weights.detail} weights{case.where(root)}, {why}. "
            f"It takes {case.size(share)}."
        )
        remedy = "Convert it and its inputs with .float(), or load it with dtype=torch.float32."
        yield case.finding(SLOW_DTYPE, root, share, seen, remedy)


RULES = (reload, autograd, train_mode, kv_cache_off, slow_dtype)


def _what_is_loaded(loader: str, is_only_loader: bool) -> str:
    if is_only_loader and loader.endswith((".load", ".load_file")):
        return "The same file"
    return "The tokenizer" if "Tokenizer" in loader else "The model"


def _set_for_training(case: Case, kind: str) -> list[tuple[Node, evidence.Evidence]]:
    """Evidence with an amount was gone at a later call, as after a warm-up."""
    return [] if case.trains else [(root, seen) for root, seen in case.seen(kind) if not seen.amount]


def _builds_a_model(stack: Stack) -> bool:
    constructors = (place for place in stack if place.function.endswith("__init__"))
    return any("/torch/nn/" in place.file.replace("\\", "/") for place in constructors)
