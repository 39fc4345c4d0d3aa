"""Mistakes in how a model is loaded or run."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from pipeinstr.analysis.findings.case import Case, Finding
from pipeinstr.model import evidence
from pipeinstr.model.labels import LOADING
from pipeinstr.model.stacks import Stack
from pipeinstr.model.tree import Node, descend

_RELOADS = 3
_FLOAT32 = "Convert it and its inputs with .float(), or load it with dtype=torch.float32."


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
    if repeated:
        root, largest = max(repeated, key=lambda pair: pair[1].total_ns)
        loading = case.share_of(node for _, node in rows if times[node] >= _RELOADS or node.name == "load_state_dict")
        pieces = (piece for row in case.pipeline.sampled.values() for piece in row.pieces)
        share = min(loading + case.share(sum(piece.time_ns for piece in pieces if _builds_a_model(piece.stack))), 1)
        what = "The tokenizer" if "Tokenizer" in largest.name else "The model"
        what = "The same file" if largest.name.endswith((".load", ".load_file")) and len(rows) == 1 else what
        text = (
            f"{what} is loaded {times[largest]:,} times{case.where(root)}, by {largest.name}: {case.size(share)}. "
            f"Load it once, before {'the loop' if case.is_written_loop else 'the first call'}."
        )
        yield Finding("reload", text, share, case.location(root))


def autograd(case: Case) -> Iterator[Finding]:
    for root, seen in _set_for_training(case, evidence.GRADIENTS):
        if share := case.inference_share(root):
            text = (
                f"{seen.subject} runs with gradients on{case.where(root)}, and backward is never called. It takes "
                f"{case.size(share)}, and keeps every layer's output. Run it under torch.inference_mode()."
            )
            yield Finding("autograd", text, share, case.location(root))


def train_mode(case: Case) -> Iterator[Finding]:
    for root, seen in _set_for_training(case, evidence.TRAINING_MODE):
        share = case.inference_share(root)
        text = (
            f"{seen.subject} runs in training mode{case.where(root)}, so its {seen.detail} changes the results. It "
            f"takes {case.size(share)}, and backward is never called. Call .eval() on it."
        )
        yield Finding("train-mode", text, share, case.location(root))


def kv_cache_off(case: Case) -> Iterator[Finding]:
    for root, seen in case.seen(evidence.NO_KV_CACHE):
        # The first token costs the same either way.
        if share := case.share_of(node for node in descend([root]) if node.name == "decode"):
            text = (
                f"{seen.subject} generates without its cache{case.where(root)}, so each token computes all before it "
                f"again. Decoding takes {case.size(share)}. Pass use_cache=True."
            )
            yield Finding("kv-cache-off", text, share, case.location(root))


def slow_dtype(case: Case) -> Iterator[Finding]:
    for root, seen in case.seen(evidence.SLOW_DTYPE):
        share = case.inference_share(root)
        why = "twice the size of float32" if seen.detail == "float64" else "which most CPUs have to emulate"
        why = "which this CPU has to emulate" if seen.detail == "bfloat16" else why
        text = (
            f"{seen.subject} runs on the CPU with {seen.detail} weights{case.where(root)}, {why}. "
            f"It takes {case.size(share)}. {_FLOAT32}"
        )
        yield Finding("slow-dtype", text, share, case.location(root))


def _set_for_training(case: Case, kind: str) -> list[tuple[Node, evidence.Evidence]]:
    """Evidence with an amount was gone at a later call, as after a warm-up."""
    return [] if case.trains else [(root, seen) for root, seen in case.seen(kind) if not seen.amount]


def _builds_a_model(stack: Stack) -> bool:
    files = [place.file.replace("\\", "/") for place in stack]
    return any(
        place.function.endswith("__init__") and "/torch/nn/" in file for place, file in zip(stack, files, strict=True)
    )
