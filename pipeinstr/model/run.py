"""A Run is everything that a report is made from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pipeinstr.model.device_use import DeviceUse
from pipeinstr.model.evidence import Evidence, of_all_processes
from pipeinstr.model.roles import Form
from pipeinstr.model.stacks import NONE, WholeRun
from pipeinstr.model.tree import Node, descend, merge_trees
from pipeinstr.model.trials import Trial
from pipeinstr.model.windows import Window, aligned, thinned

# Each outermost call, with all inside it, is filed under one phase.
MEASURED = "measured"
WARMUP = "warmup"
INTERRUPTED = "interrupted"  # the rest of a call that was running at a reset
TRACED = "traced"

_MAX_EVIDENCE = 500

# What became of a target. Any other text says why it did not match.
FIRED, NEVER_CALLED, NEVER_IMPORTED = "fired", "it was never called", "its module was never imported"


class TreeKey(NamedTuple):
    """Which calls a tree holds."""

    phase: str
    site: int = NONE  # the number of the call site, where sites are told apart

    def as_text(self) -> str:
        """As it is in a file."""
        return self.phase if self.site == NONE else f"{self.phase}@{self.site}"

    @staticmethod
    def from_text(text: str) -> TreeKey:
        phase, _, site = text.partition("@")
        return TreeKey(phase, int(site) if site else NONE)


@dataclass(slots=True)
class Process:
    """Where a shard was recorded."""

    pid: int = 0
    name: str = ""
    rank: int | None = None
    command: list[str] = field(default_factory=list)
    host: str = ""
    cpu: str = ""
    cores: int = 0
    load: float | None = None
    git_commit: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    recorder: str = ""  # "compiled" or "python"
    devices: list[str] = field(default_factory=list)
    threads: dict[str, int] = field(default_factory=dict)

    @property
    def is_worker(self) -> bool:
        """It is neither the first process nor a rank. The file says so only in the name."""
        return self.name.endswith("worker")


@dataclass(frozen=True, slots=True)
class TraceFile:
    operation: str = ""
    iteration: int = 0
    path: str = ""
    device_use: DeviceUse | None = None


@dataclass(frozen=True, slots=True)
class Operator:
    """A torch operator or a device kernel, summed over the traces."""

    within: str = ""  # the innermost timed operation
    name: str = ""
    is_kernel: bool = False
    shapes: str = ""
    calls: int = 0
    own_ns: int = 0
    flops: int = 0


@dataclass(frozen=True, slots=True)
class Probes:
    """What was measured besides host time."""

    device: str = ""
    device_timing: str = ""
    unresolved: int = 0  # calls whose device work had not ended
    memory: str = ""  # "process", or the kind of device
    snapshot: str = ""
    traces: list[TraceFile] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)


@dataclass(slots=True)
class Shard:
    """What one process recorded, or the sum of several that have ended."""

    id: str = ""
    taken_ns: int = 0  # Unix time; of two shards with one id, the later holds the other
    process: Process = field(default_factory=Process)
    processes: int = 1
    absorbed: list[str] = field(default_factory=list)  # the latest ids that went into a sum
    peak_concurrency: int = 0
    call_cost_ns: int = 0  # what timing adds to a plain call, where that was measured
    form_costs_ns: dict[str, int] = field(default_factory=dict)  # the same for the value of each Form
    running_counted: int = 0  # unfinished outermost calls that count as if they had just ended
    running_left_out: int = 0
    notes: list[str] = field(default_factory=list)
    targets: dict[str, str] = field(default_factory=dict)
    probes: Probes = field(default_factory=Probes)
    trees: dict[TreeKey, Node] = field(default_factory=dict)
    wall_ns: int = 0  # since the recording began
    whole_run: WholeRun | None = None
    evidence: list[Evidence] = field(default_factory=list)
    windows: list[Window] = field(default_factory=list)  # of the measured calls, oldest first
    is_lost: bool = False  # it lacks calls that could not be written or read, and a note says why
    trials: list[Trial] = field(default_factory=list)
    # Running requests by route, or None unless the process is alive. It holds only for now, and so is never saved.
    in_flight: dict[str, int] | None = field(default=None, compare=False)

    def set_costs(self, form_costs_ns: dict[str, int]) -> None:
        self.form_costs_ns, self.call_cost_ns = dict(form_costs_ns), form_costs_ns.get(Form.CALL.value, 0)

    def calls_from(self, site: int) -> list[Node]:
        """The outermost operation of a call site, once for each phase that it ran in."""
        return [root for key, top in self.trees.items() if key.site == site for root in top.children]

    def tree(self, phase: str) -> Node:
        """The sum over all call sites, whose operations come in the order of their first calls."""
        tops = [top for key, top in self.trees.items() if key.phase == phase]
        if len(tops) == 1:
            return tops[0]
        merged = merge_trees(tops)
        firsts = [root.id for top in tops for root in top.children]
        merged.children.sort(key=lambda root: (root.started_ns, firsts.index(root.id)))
        return merged


@dataclass(slots=True)
class Run:
    launch: str = ""
    job: str = ""  # shared by the hosts of one distributed job
    started_ns: int = 0  # Unix time
    inference_operations: list[str] = field(default_factory=list)
    batch_size: int | None = None
    stage_view: bool = True
    call_tree_view: bool = False
    warming_up: bool = False  # between start_warmup and stop_warmup
    auto: bool = False
    shards: list[Shard] = field(default_factory=list)
    prints_in_full: bool = False
    repeats: bool = False  # INFER_BENCHMARK_ITERS was set, with which nothing is sampled

    def tree(self, phase: str) -> Node:
        """The sum of every shard's tree for `phase`."""
        return merge_trees(shard.tree(phase) for shard in self.shards)

    def windows(self, keys: Set[str]) -> list[Window]:
        """The sum of every shard's windows, oldest first, with only the rows that have these keys."""
        parts = (
            window._replace(rows={key: window.rows[key] for key in keys & window.rows.keys()})
            for shard in self.shards
            for window in shard.windows
        )
        return aligned(parts)

    def fingerprint(self) -> int:
        """0 for an empty run; changes whenever something is recorded."""
        nodes = descend(top for shard in self.shards for top in shard.trees.values())
        calls = sum(n.calls + n.yields + n.total_ns for n in nodes) + sum(len(shard.notes) for shard in self.shards)
        calls += sum(len(shard.trials) for shard in self.shards)
        return calls or int(any(shard.whole_run and shard.whole_run.is_worth_a_report for shard in self.shards))


def merge_runs(runs: Sequence[Run]) -> Run:
    """One run with each shard once. Where settings differ, the earlier run in `runs` decides."""
    if not runs:
        return Run()
    latest: dict[str, Shard] = {}
    for shard in (shard for run in runs for shard in run.shards):
        if shard.id not in latest or shard.taken_ns > latest[shard.id].taken_ns:
            latest[shard.id] = shard
    absorbed = {shard_id for shard in latest.values() for shard_id in shard.absorbed}
    return Run(
        runs[0].launch,
        runs[0].job,
        min(filter(None, (run.started_ns for run in runs)), default=0),
        _distinct(name for run in runs for name in run.inference_operations),
        next(filter(None, (run.batch_size for run in runs)), None),
        any(run.stage_view for run in runs),
        any(run.call_tree_view for run in runs),
        runs[0].warming_up,
        any(run.auto for run in runs),
        [shard for shard in latest.values() if shard.id not in absorbed],
        any(run.prints_in_full for run in runs),
        any(run.repeats for run in runs),
    )


def sum_shards(shard_id: str, shards: Sequence[Shard]) -> Shard:
    """One shard that stands for `shards`, and replaces them wherever they meet in a merge."""
    trees, whole_run, evidence = _sum_by_site(shards)
    return Shard(
        shard_id,
        max(shard.taken_ns for shard in shards) + 1,
        shards[0].process,
        sum(shard.processes for shard in shards),
        [known for shard in shards for known in (*shard.absorbed, shard.id) if known != shard_id][-1000:],
        max(shard.peak_concurrency for shard in shards),
        notes=_distinct(note for shard in shards for note in shard.notes)[:100],
        targets=target_fates(shards),
        probes=shards[0].probes,
        trees=trees,
        whole_run=whole_run,
        windows=thinned(aligned(window for shard in shards for window in shard.windows)),
        evidence=sorted(evidence, key=lambda piece: piece.is_disposable)[:_MAX_EVIDENCE],
    )


def _sum_by_site(shards: Sequence[Shard]) -> tuple[dict[TreeKey, Node], WholeRun | None, list[Evidence]]:
    """Each process numbers its call sites in its own way, so they are matched by stack and operation."""
    total = WholeRun()
    numbers: dict[tuple[object, ...], int] = {}
    tops: dict[TreeKey, list[Node]] = {}
    evidence: list[Evidence] = []
    for shard in shards:
        whole, renumbered = shard.whole_run or WholeRun(), {NONE: NONE}
        for number, site in enumerate(whole.sites):
            operation = next((root.id for root in shard.calls_from(number)), 0)
            giver = None if site.handed_from is None else renumbered.get(site.handed_from)
            renumbered[number] = numbers.setdefault((site.stack, site.where, operation, giver), len(numbers))
        total.add(whole, renumbered)
        for key, top in shard.trees.items():
            tops.setdefault(TreeKey(key.phase, renumbered.get(key.site, NONE)), []).append(top)
        evidence += [replace(piece, site=renumbered.get(piece.site, NONE)) for piece in shard.evidence]
    trees = {key: merge_trees(same_key) for key, same_key in tops.items()}
    return trees, total if total.gaps else None, of_all_processes(evidence)


def target_fates(shards: Iterable[Shard]) -> dict[str, str]:
    """For each target, the furthest that it got in any process."""
    progress = {NEVER_IMPORTED: -1, NEVER_CALLED: 1, FIRED: 2}
    fates = [pair for shard in shards for pair in shard.targets.items()]
    return dict(sorted(fates, key=lambda pair: progress.get(pair[1], 0)))


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))
