"""Simulates `pipeinstr ab` and `compare` on a drifting machine: how often each cries wolf, and catches a slowdown.

A launch's time is its true one, times noise of its own, times the machine's speed, which wanders between launches.
A script also works outside its entry points, with noise of its own again.
"""

import itertools
import math
import random
from collections import Counter
from types import SimpleNamespace

from pipeinstr.analysis.compare.gate import Gate, Rules
from pipeinstr.analysis.compare.matching import Key
from pipeinstr.analysis.entries.account import Wall
from pipeinstr.model.run import Run, Shard
from pipeinstr.model.stacks import WholeRun

DRIFT = 0.03  # of the machine's speed, from one launch to the next
MAX_PAIRS, LAUNCHES = 30, 6


class Entry(SimpleNamespace):
    __hash__ = object.__hash__


def launches(rng, noise, entries, script=None):
    """A function from a slowdown to the next launch.

    `script` is None for a launch that has only entry points, or else where its slowdown is: "entry" or "rest".
    """
    speed, clock = 0.0, itertools.count()

    def launch(slowdown):
        nonlocal speed
        speed += rng.gauss(0, DRIFT)
        pipelines = {}
        for number in range(entries):
            time = 1e9 * math.exp(speed + rng.gauss(0, noise))
            if number == entries - 1 and script != "rest":
                time *= 1 + slowdown
            pipelines[Key(False, str(number))] = Entry(
                name=str(number),
                end_to_end_ns=time,
                instances=1,
                entry=None,
                steps=(),
                is_request=False,
                is_repeat=False,
            )
        work = sum(pipeline.end_to_end_ns for pipeline in pipelines.values())
        rest = entries * 1e9 * math.exp(speed + rng.gauss(0, noise)) if script else 0
        if script == "rest":
            rest *= 1 + 2 * slowdown  # it is half of the whole work
        overview = SimpleNamespace(wall=Wall(work=work, other=rest), pipelines=list(pipelines.values()))
        shard = Shard(whole_run=WholeRun(sampler="native" if script else ""))
        return SimpleNamespace(whole=pipelines, overview=overview, run=Run(started_ns=next(clock), shards=[shard]))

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


def simulate(method, trials, slowdown=0.0, noise=0.05, entries=1, script=None):
    """The share of each verdict, and the mean number of pairs."""
    rng = random.Random(0)
    gates = [method(rng, launches(rng, noise, entries, script), slowdown) for _ in range(trials)]
    verdicts = Counter("faster" if gate.is_faster else gate.verdict.value for gate in gates)
    shares = Counter({name: count / trials for name, count in verdicts.items()})
    return shares, sum(len(gate.base) for gate in gates) / trials


def main():
    print("method               noise  entry points  script  slowdown  slower  inconclusive  faster  pairs")
    cases = [(0.05, 1, 0), (0.05, 10, 0), (0.28, 1, 0), (0.28, 10, 0), (0.05, 1, 0.15), (0.05, 10, 0.15)]
    cases = [(*case, None) for case in (*cases, (0.05, 1, 0.25), (0.05, 1, -0.15))]
    cases += [(0.05, 1, 0, "entry"), (0.28, 1, 0, "entry"), (0.05, 1, 0.15, "entry"), (0.05, 1, 0.15, "rest")]
    for method in (in_pairs, one_after_the_other):
        for noise, entries, slowdown, script in cases:
            shares, pairs = simulate(method, 1000, slowdown, noise, entries, script)
            print(
                f"{method.__name__:<21}{noise:>5.0%}{entries:>14}{script or '':>8}{slowdown:>10.0%}"
                f"{shares['slower']:>8.1%}{shares['inconclusive']:>14.1%}{shares['faster']:>8.1%}{pairs:>7.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
