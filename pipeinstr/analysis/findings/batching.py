"""Batches that are too small, or full of padding."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from pipeinstr.analysis.findings.case import Case
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.model.evidence import GrowingSequence, LoopOverInputs, Tokens
from pipeinstr.model.labels import EMPTY_SLOTS, INFERENCE, PADDED_TOKENS, PAST_THE_LONGEST, REAL_TOKENS
from pipeinstr.model.roles import Role
from pipeinstr.model.tree import Node, descend

BATCH_OF_ONE = FindingKind("batch-of-one", slows_the_model="It gets one input at a time.", trial="batch")
SMALL_BATCHES = FindingKind(
    "small-batches", slows_the_model="Its batches are partly empty.", likely_saves=0.3, trial="batch"
)
PADDING = FindingKind(
    "padding", slows_the_model="Much of its input is padding.", likely_saves=0.9, trial="trim-padding"
)
# Trimming a batch does not sort its texts, so that trial says nothing of this remedy.
_MIXED_LENGTHS = replace(PADDING, likely_saves=0.7, trial=None)

_MANY_CALLS = 16
_WAITS_FOR_INPUT = 0.1
_EMPTY_SHARE = 0.25
_PADDING_SHARE = 0.1
_SORTS_BY_LENGTH = ("SentenceTransformer.encode", "SparseEncoder.encode", "CrossEncoder.predict")
# In tokens. One long text keeps a CPU's cores busy by itself, so a batch adds only its padding.
_LONG_TEXT, _SHORT_TEXT = 100, 24
# For a call that takes less than so many ns, the part that a batch tends to save. What it saves is a call's fixed cost.
_BATCH_SAVES = ((2_000_000, 0.9), (30_000_000, 0.55), (math.inf, 0.25))


class _TokenCounts(NamedTuple):
    root: Node
    real: float
    padded: float
    past_the_longest: float
    counted_by: Node | None  # None if they are from a few looks at the model's own mask


def batch_of_one(case: Case) -> Iterator[Finding]:
    pipeline = case.pipeline
    if case.trains:
        return
    is_offline = case.is_written_loop and case.share(_waited_ns(case)) < _WAITS_FOR_INPUT
    loops = case.evidence(LoopOverInputs) if is_offline else []
    in_offline_loop = {root for root, _ in loops} - {root for root, loop in loops if loop.feeds_back}
    in_offline_loop -= {root for root, _ in case.evidence(GrowingSequence)}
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
        tokens = _tokens_in_an_input(case, root, model)
        if tokens >= _LONG_TEXT and not case.uses_a_device and not _decodes(root):
            continue
        if tokens >= _SHORT_TEXT and not root.name.startswith(_SORTS_BY_LENGTH):
            remedy += " Sort the texts by length first, or padding will take the gain."
        share = case.share_of([root])
        seen = f"{root.name} runs the model {model.calls:,} times with one input{case.where(root)}: {case.size(share)}."
        saves = next(part for limit_ns, part in _BATCH_SAVES if model.total_ns / model.calls < limit_ns)
        yield replace(case.finding(BATCH_OF_ONE, root, share, seen, remedy), saving=saves * share)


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
    counts = _most_tokens(case)
    if counts is None:
        return
    root, real, padded = counts.root, counts.real, counts.padded
    model = case.inference_share(root) or case.pipeline.elapsed.stages[INFERENCE]
    if not model or not 0 < real <= (1 - _PADDING_SHARE) * padded:
        return
    kind = PADDING
    if 2 * counts.past_the_longest >= padded - real:
        remedy = f"Texts are padded to a fixed length: {_how_to_trim(counts)}."
    elif counts.past_the_longest >= _PADDING_SHARE * padded:
        remedy = f"Texts are padded to a fixed length: {_how_to_trim(counts)}. Then sort the inputs by length."
    elif root.name.startswith(_SORTS_BY_LENGTH):
        kind = _MIXED_LENGTHS
        remedy = "It sorts the texts of each call by length itself: pass more in each call, or lower batch_size."
    else:
        kind = _MIXED_LENGTHS
        remedy = "Batches mix long texts with short ones: sort the inputs by length, or use smaller batches."
    of_which = "" if counts.counted_by else " in the calls that were looked at"
    seen = (
        f"{1 - real / padded:.0%} of the tokens{case.where(root)} are padding ({padded - real:,} of {padded:,}"
        f"{of_which}), and the model, which takes {case.size(model)}, computes on them all."
    )
    finding = case.finding(kind, root, model * (1 - real / padded), seen, remedy)
    # A tokenizer may have counted them, but it is the model's call that a trial replays.
    yield replace(finding, subject=max([root, *case.outermost], key=case.inference_share).name)


RULES = (batch_of_one, small_batches, padding)


def _most_tokens(case: Case) -> _TokenCounts | None:
    """A tokenizer and the model that it feeds may both have counted the same tokens."""
    counted = []
    for root in case.outermost:
        for node in descend([root]):
            if PADDED_TOKENS in node.counters:
                real, past = node.counters.get(REAL_TOKENS, 0), node.counters.get(PAST_THE_LONGEST, 0)
                counted.append(_TokenCounts(root, real, node.counters[PADDED_TOKENS], past, node))
    # Texts that are tokenized one by one, and padded afterwards, show their padding only at the model.
    if all(counts.real == counts.padded for counts in counted):
        masks = case.evidence(Tokens)
        counted = [_TokenCounts(root, seen.real, seen.padded, seen.past_the_longest, None) for root, seen in masks]
    return max(counted, key=lambda counts: counts.padded, default=None)


def _how_to_trim(counts: _TokenCounts) -> str:
    node = counts.counted_by
    if node is not None and node.name == "tokenize" and "transformers" not in node.location:
        return "pad to the longest in the batch instead, by calling enable_padding() without a length"
    how = 'pad to the longest in the batch instead, with padding="longest"'
    return how if node is not None else f"{how}, or cut off the columns that are all padding"


def _tokens_in_an_input(case: Case, root: Node, model: Node) -> float:
    """On average, for a model that gets one input in each call. 0 if it is not known to get texts."""
    if real := model.counters.get(REAL_TOKENS, 0):
        return real / model.calls
    return max((seen.real / seen.texts for its, seen in case.evidence(Tokens) if its is root and seen.texts), default=0)


def _decodes(root: Node) -> bool:
    """Each step of generating has one token for each input, however long the prompt."""
    return any(node.name == "decode" for node in descend([root]))


def _waited_ns(case: Case) -> float:
    """Without samples, any of Other may be waiting."""
    if not case.is_sampled:
        return case.pipeline.summary_ns["Other"]
    waits = [(row.time_ns, row.waiting or 0) for row in case.pipeline.sampled.values()]
    return sum(time_ns * part for time_ns, part in waits if part >= 0.5)
