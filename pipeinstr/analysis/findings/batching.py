"""Batches that are too small, or full of padding."""

from __future__ import annotations

from collections.abc import Iterator

from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.model.evidence import LoopOverInputs
from pipeinstr.model.labels import EMPTY_SLOTS, INFERENCE, PADDED_TOKENS, PAST_THE_LONGEST, REAL_TOKENS
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import Node, descend

BATCH_OF_ONE = FindingKind("batch-of-one", slows_the_model="It gets one input at a time.")
SMALL_BATCHES = FindingKind("small-batches", slows_the_model="Its batches are partly empty.")
PADDING = FindingKind("padding", slows_the_model="Much of its input is padding.")

_MANY_CALLS = 16
_WAITS_FOR_INPUT = 0.1
_EMPTY_SHARE = 0.25
_PADDING_SHARE = 0.1
_SORTS_BY_LENGTH = ("SentenceTransformer.encode", "SparseEncoder.encode", "CrossEncoder.predict")


def batch_of_one(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    if case.trains:
        return
    is_offline = case.is_written_loop and case.share(_waited_ns(case)) < _WAITS_FOR_INPUT
    loops = case.evidence(LoopOverInputs) if is_offline else []
    in_offline_loop = {root for root, _ in loops} - {root for root, loop in loops if loop.feeds_back}
    inputs_at_once = 2 if is_offline else _MANY_CALLS
    for root in case.outermost:
        model = next((node for node in descend([root]) if pipeline.staging.stages.get(node) == INFERENCE), None)
        if model is None or model.role is Role.REMOTE or model.calls < _MANY_CALLS or model.items != model.calls:
            continue
        if root in in_offline_loop and root.calls >= _MANY_CALLS and root.items <= root.calls:
            remedy = "Gather the inputs, and pass several in each call."
            if root.name.endswith("Pipeline"):
                remedy += " A pipeline needs batch_size for that."
        elif root is not model and root.items >= inputs_at_once * root.calls and root.items * 2 > model.calls:
            remedy = f"Give {root.name} a batch_size above 1."
        else:
            continue
        share = case.share_of([root])
        seen = f"{root.name} runs the model {model.calls:,} times with one input{case.where(root)}: {case.size(share)}."
        yield case.finding(BATCH_OF_ONE, root, share, seen, remedy)


def small_batches(case: Case) -> Iterator[Finding]:
    for root in case.outermost:
        for node in descend([root]):
            slots = node.items + node.counters.get(EMPTY_SLOTS, 0)
            if node.calls and slots > 0 and node.items <= (1 - _EMPTY_SHARE) * slots:
                share = case.share_of([node])
                seen = (
                    f"Batches of {root.name}{case.where(root)} hold {node.items / node.calls:.1f} inputs on average, "
                    f"and {1 - node.items / slots:.0%} of the slots that batch_size asks for are empty. They take "
                    f"{case.size(share)}."
                )
                yield case.finding(SMALL_BATCHES, root, share, seen, "Pass more inputs at once.")


def padding(case: Case) -> Iterator[Finding]:
    # A tokenizer and the model that it feeds may both have counted the same tokens.
    counted = [(root, node) for root in case.outermost for node in descend([root])]
    root, node = max(counted, key=lambda pair: pair[1].counters.get(PADDED_TOKENS, 0), default=(Node(), Node()))
    real, padded = node.counters.get(REAL_TOKENS, 0), node.counters.get(PADDED_TOKENS, 0)
    model = case.inference_share(root) or case.pipeline.elapsed.stages[INFERENCE]
    if not model or not 0 < real <= (1 - _PADDING_SHARE) * padded:
        return
    if 2 * node.counters.get(PAST_THE_LONGEST, 0) >= padded - real:
        remedy = 'Texts are padded to a fixed length: pad to the longest in the batch instead, with padding="longest".'
    elif root.name.startswith(_SORTS_BY_LENGTH):
        remedy = "It sorts the texts of each call by length itself: pass more in each call, or lower batch_size."
    else:
        remedy = "Batches mix long texts with short ones: sort the inputs by length, or use smaller batches."
    seen = (
        f"{1 - real / padded:.0%} of the tokens{case.where(root)} are padding ({padded - real:,} of {padded:,}), and "
        f"the model, which takes {case.size(model)}, computes on them all."
    )
    yield case.finding(PADDING, root, model * (1 - real / padded), seen, remedy)


RULES = (batch_of_one, small_batches, padding)


def _waited_ns(case: Case) -> float:
    """Without samples, any of Other may be waiting."""
    if not case.is_sampled:
        return case.pipeline.summary_ns["Other"]
    waits = [(row.time_ns, row.waiting or 0) for row in case.pipeline.sampled.values()]
    return sum(time_ns * part for time_ns, part in waits if part >= 0.5)
