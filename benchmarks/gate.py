"""Simulates `pipeinstr ab` and `compare` on a drifting machine: how often each cries wolf, and catches a slowdown.

A launch's time is its true one, times noise of its own, times the machine's speed, which wanders between launches.
"""

import itertools
import math
import random
from collections import Counter
from types import SimpleNamespace

from pipeinstr.analysis.compare.gate import Gate, Rules
from pipeinstr.analysis.compare.matching import Key

DRIFT = 0.03  # of the machine's speed, from one launch to the next
MAX_PAIRS, LAUNCHES = 30, 6


def launches(rng, noise, entries):
    """A function from a slowdown of the last entry point to the next launch."""
    speed, clock = 0.0, itertools.count()

    def launch(slowdown):
        nonlocal speed
        speed += rng.gauss(0, DRIFT)
        pipelines = {}
        for number in range(entries):
            time = 1e6 * math.exp(speed + rng.gauss(0, noise))
            if number == entries - 1:
                time *= 1 + slowdown
            pipelines[Key(False, str(number))] = SimpleNamespace(
                name=str(number), end_to_end_ns=time, instances=1, entry=None, steps=(), is_request=False
            )
        run = SimpleNamespace(started_ns=next(clock), shards=[SimpleNamespace(whole_run=True)])
        return SimpleNamespace(whole=pipelines, run=run)

    return launch


def in_pairs(rng, launch, slowdown):
    sides, order = ([], []), [0, 1]
    for done in range(MAX_PAIRS):
        order = order[::-1] if done % 2 else rng.sample(order, 2)
        for side in order:
            sides[side].append(launch(slowdown if side else 0))
        if (gate := Gate(*sides, Rules(max_pairs=MAX_PAIRS))).is_clear:
            break
    return gate


def one_after_the_other(rng, launch, slowdown):
    base = [launch(0) for _ in range(LAUNCHES)]
    new = [launch(slowdown) for _ in range(LAUNCHES)]
    return Gate(base, new, Rules())


def simulate(method, trials, slowdown=0.0, noise=0.05, entries=1):
    """The share of each verdict, and the mean number of pairs."""
    rng = random.Random(0)
    gates = [method(rng, launches(rng, noise, entries), slowdown) for _ in range(trials)]
    verdicts = Counter(gate.verdict.value for gate in gates)
    shares = Counter({name: count / trials for name, count in verdicts.items()})
    return shares, sum(len(gate.base) for gate in gates) / trials


def main():
    print("method               noise  entry points  slowdown  slower  inconclusive  pairs")
    cases = [(0.05, 1, 0), (0.05, 10, 0), (0.28, 1, 0), (0.28, 10, 0), (0.05, 1, 0.15), (0.05, 10, 0.15)]
    for method in (in_pairs, one_after_the_other):
        for noise, entries, slowdown in cases:
            shares, pairs = simulate(method, 1000, slowdown, noise, entries)
            print(
                f"{method.__name__:<21}{noise:>5.0%}{entries:>14}{slowdown:>10.0%}{shares['slower']:>8.1%}"
                f"{shares['inconclusive']:>14.1%}{pairs:>7.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
