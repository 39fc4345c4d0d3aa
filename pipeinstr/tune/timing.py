"""Times a remedy against the unchanged call. They take turns, so that a machine's drift slows both alike."""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pipeinstr.analysis.compare.ratios import student_t
from pipeinstr.common.unpatched import time
from pipeinstr.model.trials import FASTER, NO_GAIN, SLOWER
from pipeinstr.tune import in_place
from pipeinstr.tune.inputs import Inputs
from pipeinstr.tune.outputs import Comparison, Output
from pipeinstr.tune.variant import Variant

WORTH_IT = 1.05
_TURN_S = 0.1  # shorter turns would each begin with the caches full of the other side's data
_LONGEST_TURN_S = 0.5
_REST_S = 0.02  # a runtime's threads spin for a moment after a call, and would slow the other side
_FEWEST_PAIRS, _USUAL_PAIRS, _MOST_PAIRS = 3, 5, 40
_PRECISE = 1.1  # the interval's top over the estimate
_SCREENING_S = 0.3
_MAX_TURN_CALLS = 2000

clock: Callable[[], float] = time.perf_counter
rest: Callable[[float], None] = time.sleep


def timed(call: Callable[[], Any], gpu: Any = None) -> tuple[float, Any]:
    """Its seconds and its result. Every call of every trial is timed here, and nowhere else.

    On a GPU that is from an idle device to the end of the call's work, on all streams.
    """
    in_place.stop_if_due()
    _wait_for(gpu)
    start = clock()
    result = call()
    _wait_for(gpu)
    return clock() - start, result


def _wait_for(gpu: Any) -> None:
    if gpu is not None:
        sys.modules["torch"].cuda.synchronize(gpu)


class Turn(NamedTuple):
    seconds: float
    outputs: list[Output]


def take_turn(variant: Variant, samples: Sequence[Inputs], keep: int = 0, is_seeded: bool = False) -> Turn:
    """Replays the samples, and gives the outputs of the first `keep`."""
    seconds = 0.0
    outputs: list[Output] = []
    with ExitStack() as stack:
        for mode in variant.modes:
            stack.enter_context(mode())
        for start in range(0, len(samples), variant.calls_joined):
            originals = samples[start : start + variant.calls_joined]
            copies = [sample.copied() for sample in originals]  # a model may change its inputs
            if is_seeded:
                _seed(originals[0].number)
            took_s, (given, result) = timed(partial(variant.call, copies), variant.replay.kept.gpu)
            seconds += took_s
            if start < keep:
                outputs += variant.replay.library.outputs(result, given, originals)
            del result  # or its memory would still be taken during the next call
    return Turn(seconds, outputs[:keep])


def _seed(number: int) -> None:
    """A model that samples then does the same work on both sides."""
    random.seed(number)
    np.random.seed(number)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(number)


class Gain(NamedTuple):
    estimate: float
    low: float
    high: float

    @property
    def status(self) -> str:
        if self.low > WORTH_IT:
            return FASTER
        return SLOWER if self.high < 1 / WORTH_IT else NO_GAIN


def gain_of(pairs: Sequence[tuple[float, float]]) -> Gain:
    """From the unchanged call's seconds and the remedy's. It is the ratio of their sums, so long inputs weigh more.

    The interval is a jackknife's, on the logarithm.
    """
    before, after = np.array(pairs).T
    count = len(pairs)
    with_one_left_out = np.log((before.sum() - before) / (after.sum() - after))
    margin = student_t(count - 1) * math.sqrt((count - 1) * with_one_left_out.var())
    estimate = float(before.sum() / after.sum())
    factor = math.exp(min(margin, 20))
    return Gain(estimate, estimate / factor, estimate * factor)


def measure(unchanged: Variant, variant: Variant, wanted_s: float, deadline: float) -> tuple[Gain, Comparison]:
    """Takes turns until the answer is clear, or for about `wanted_s`. A gain is checked on every sample."""
    replay = unchanged.replay
    size = _turn_size(variant, _TURN_S)
    is_seeded = not replay.plan.repeats_itself
    take_turn(unchanged, replay.samples[:1])
    size = _warmed_up_size(variant, size)

    began = clock()
    comparison = Comparison()
    pairs: list[tuple[float, float]] = []
    while True:
        done = len(pairs) * size
        samples = _turn_samples(variant, done, size)
        unchecked = max(len(replay.samples) - done, 0)
        turns = {}
        for side in (variant, unchanged) if len(pairs) % 2 else (unchanged, variant):
            rest(_REST_S)
            turns[side] = _shortened_turn(side, samples, unchecked, is_seeded)
        comparison.add_all(turns[unchanged].outputs, turns[variant].outputs)
        pairs.append((turns[unchanged].seconds, turns[variant].seconds))
        if len(pairs) < _FEWEST_PAIRS:
            continue

        gain, now = gain_of(pairs), clock()
        if gain.status == FASTER and unchecked > size:
            continue
        is_late = now + 2 * (now - began) / len(pairs) > deadline
        has_had_its_time = len(pairs) >= _USUAL_PAIRS and now - began > wanted_s
        if is_late or has_had_its_time or len(pairs) >= _MOST_PAIRS or _is_clear(gain, len(pairs)):
            return gain, comparison


def _warmed_up_size(variant: Variant, size: int) -> int:
    """Shorter turns for a remedy that is many times slower, as threads may be, so that its trial ends in time."""
    one_call = _turn_samples(variant, 0, variant.calls_joined)
    for _ in range(2):  # the first call may be slow only once
        calls = int(_LONGEST_TURN_S / max(take_turn(variant, one_call).seconds, 1e-9))
        if calls * variant.calls_joined >= size or size == variant.calls_joined:
            return size
    return max(calls, 1) * variant.calls_joined


def _is_clear(gain: Gain, pairs: int) -> bool:
    is_precise = gain.high < _PRECISE * gain.estimate
    if gain.status == SLOWER:
        return True
    if gain.status == FASTER:
        return is_precise and pairs > _FEWEST_PAIRS
    return pairs >= _USUAL_PAIRS and gain.high < _PRECISE


def quickest(variants: Sequence[Variant]) -> Variant:
    """A quick choice, in which a later one has to be clearly better. The winner is then measured afresh."""
    if len(variants) == 1:
        return variants[0]
    widest = max(variants, key=lambda variant: variant.calls_joined)
    samples = _turn_samples(widest, 0, _turn_size(widest, _SCREENING_S))
    seconds = dict.fromkeys(variants, math.inf)
    for variant in variants:
        take_turn(variant, samples[:1])
    for order in (variants, variants[::-1]):
        for variant in order:
            if seconds[variant] == math.inf or seconds[variant] < 1.5 * min(seconds.values()):
                rest(_REST_S)
                seconds[variant] = min(seconds[variant], _shortened_turn(variant, samples).seconds)
    best = variants[0]
    for variant in variants[1:]:
        if WORTH_IT * seconds[variant] < seconds[best]:
            best = variant
    return best


def _shortened_turn(variant: Variant, samples: list[Inputs], keep: int = 0, is_seeded: bool = False) -> Turn:
    """A large batch holds each sample several times. One call at a time, it is enough to go through them once."""
    enough = max(len(variant.replay.samples), _turn_size(variant, _TURN_S))
    if variant.calls_joined > 1 or len(samples) <= enough:
        return take_turn(variant, samples, keep, is_seeded)
    seconds, outputs = take_turn(variant, samples[:enough], keep, is_seeded)
    return Turn(seconds * len(samples) / enough, outputs)


def _turn_size(variant: Variant, seconds: float) -> int:
    """How many calls take the unchanged model that long, in whole batches."""
    replay = variant.replay
    each_s = replay.plan.pass_s / len(replay.samples)
    calls = min(math.ceil(seconds / max(each_s, 1e-9)), _MAX_TURN_CALLS)
    return math.ceil(calls / variant.calls_joined) * variant.calls_joined


def _turn_samples(variant: Variant, start: int, count: int) -> list[Inputs]:
    samples = variant.replay.samples
    return [samples[at % len(samples)] for at in range(start, start + count)]
