"""Sorts all of a run's time: into loops and other entry points, set-up, background, and the rest of the program."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pipeinstr.analysis.entries.jobs import with_jobs_in_waits
from pipeinstr.analysis.entries.loop_entry import loop_entry, merged
from pipeinstr.analysis.entries.loop_time import take_out_idle_time
from pipeinstr.analysis.entries.loops import Layout, Loop, lay_out
from pipeinstr.analysis.entries.outermost import reported_operations
from pipeinstr.analysis.entries.pieces import StackTime, has_enough_samples
from pipeinstr.analysis.entries.pipelines import find_pipelines, ranked
from pipeinstr.analysis.entries.process_time import Step
from pipeinstr.analysis.entries.row_nodes import OwnTimes
from pipeinstr.analysis.entries.sampled_rows import SampledRow, rows_beside, rows_of_thread
from pipeinstr.analysis.entries.stages import assign_stages
from pipeinstr.analysis.entries.waits import is_at_rest, waits_for_a_process
from pipeinstr.model.labels import ENTRY_POINT_NAME
from pipeinstr.model.roles import Role
from pipeinstr.model.run import MEASURED, TRACED, WARMUP, Run, Shard, TreeKey
from pipeinstr.model.stacks import IMPORT, MAIN, TASK, THREAD, CallSite, Stack, StackSamples, is_program
from pipeinstr.model.tree import Node, descend, portable

WORKERS = "workers"
_WARM_UP_CALLS = 20
_IDLE = 0.8  # a row that waits for this much of its time, while the work runs elsewhere, is waiting for that work


class Wall(NamedTuple):
    """The first process's run, in nanoseconds."""

    imports: int = 0
    loading: int = 0
    work: int = 0
    idle: int = 0  # waiting for a job or a request
    other: int = 0


class Runner(NamedTuple):
    """A thread, the tasks of one function, or the worker processes."""

    kind: str  # THREAD, TASK or WORKERS
    function: str = ""

    @property
    def name(self) -> str:
        return f"{self.kind} {self.function}".strip()


@dataclass
class Background:
    """Code that runs beside the entry points."""

    runner: Runner
    pieces: list[StackTime] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    # Samples of its timed calls' own time, by location:
    inside: dict[str, list[StackSamples]] = field(default_factory=dict)


class Account:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._names = frozenset(run.inference_operations)
        has_a_model = assign_stages(run.tree(MEASURED).children, self._names).has_local_model
        wholes = [(shard, shard.whole_run) for shard in run.shards if shard.whole_run]
        self._layouts = [(shard, lay_out(shard, whole, self._names, has_a_model)) for shard, whole in wholes]
        self._taken: set[tuple[str, int]] = set()  # the sites, by shard, that are in a loop, set-up or background
        self._background: dict[Runner, Background] = {}
        self.setup: list[Node] = []
        self.sites: dict[int, CallSite] = {}  # of the outermost calls that are in no loop, by id

        self._requests = {
            shard.id: [root for root in shard.tree(MEASURED).children if root.role is Role.REQUEST and root.calls]
            for shard in run.shards
        }
        loops = [
            parts for parts in self._loops() if not all(self._prepares_service(p.shard, p.steps) for p, _ in parts)
        ]
        has_model_loop = any(self._runs_a_model(loop) for parts in loops for loop, _ in parts)
        entries = [parts for parts in loops if not (has_model_loop and self._loop_feeds(parts[0][0]))]
        self._entry_loops = [loop for parts in entries for loop, _ in parts]
        for loop in self._entry_loops:
            take_out_idle_time(loop, self._layouts)
        self.pipelines = [loop_entry(parts, run) for parts in entries]
        self._taken |= {(loop.shard.id, step.number) for loop in self._entry_loops for step in loop.steps}
        self._sort_the_rest(has_model_loop)
        # Without the calls that are in a loop, set-up or background.
        self.rest = replace(run, shards=[self._without_taken(shard) for shard in run.shards])
        roots = reported_operations(self.rest)[0]
        self.setup += [root for root in roots if root.role is Role.LOADING]  # those that have no site
        self.pipelines += find_pipelines(
            [root for root in roots if root.role is not Role.LOADING], self._names, run.batch_size
        )
        own_times = OwnTimes([whole for _, whole in wholes])
        sites_left = {(shard.id, key.site) for shard in self.rest.shards for key in shard.trees if key.phase != WARMUP}
        for pipeline in self.pipelines:
            pipeline.shards = self.rest.shards
            if not pipeline.is_loop:
                pipeline.call_sites = sites_left
                pipeline.sites = {root.id: self.sites[root.id] for root in pipeline.roots if root.id in self.sites}
            own_times.split(pipeline)
        self.pipelines = ranked(self.pipelines)

    @property
    def background(self) -> list[Background]:
        return list(self._background.values())

    def program_rows(self) -> list[SampledRow]:
        """The first process's own code outside the entry points, without its imports."""
        first = next(((shard, layout) for shard, layout in self._layouts if shard is self._first_shard()), None)
        if first is None or first[0].whole_run is None:
            return []
        steps = [step for loop in first[1].loops for step in loop.steps] + first[1].other_steps
        steps = [step for step in steps if step.node.role is not Role.LOADING]
        pieces = self._program_pieces(first[1], has_calls=any(step.site.where == MAIN for step in steps))
        if not has_enough_samples(pieces):
            return []
        here = [step for step in steps if step.site.where == MAIN]
        calls = [step.site.stack for step in sorted(here, key=lambda step: not self._holds_inference([step]))]
        is_placed = self._holds_inference(here)
        for loop in first[1].loops:
            if loop.where == MAIN and loop.untimed_models and not is_placed:
                calls, is_placed = [loop.above + call for call in loop.untimed_models] + calls, True
        rows = rows_beside(pieces, calls, is_placed) if calls else rows_of_thread(pieces)
        if any(self._requests.values()):  # the server's own frames, and its wait for requests
            rows = [row for row in rows if row.place.is_yours and (row.waiting or 0) < _IDLE]
        return sorted(rows, key=lambda row: -row.time_ns)

    def _program_pieces(self, layout: Layout, has_calls: bool) -> list[StackTime]:
        """Where the work is done by other threads, tasks or processes, the main thread's wait for them is left out."""
        pieces = [piece for piece in layout.outside.get(MAIN, ()) if is_program(piece.stack)]
        if has_calls or not self.pipelines:
            pieces = with_jobs_in_waits(pieces, layout.outside.get(THREAD, []))
        if has_calls:
            return pieces
        in_tasks = [piece for piece in layout.outside.get(TASK, ()) if is_program(piece.stack)]
        if self.pipelines or in_tasks:
            pieces = [piece for piece in pieces if not is_at_rest(piece)]
        if any(shard.trees for shard, other in self._layouts if other is not layout):
            pieces = [piece for piece in pieces if not waits_for_a_process(piece)]
        if any(loop.where == TASK for loop in layout.loops) or any(s.site.where == TASK for s in layout.other_steps):
            return pieces  # the other tasks are background
        return pieces + [piece for piece in in_tasks if not is_at_rest(piece)]

    def wall(self) -> Wall:
        shard = self._first_shard()
        if shard is None:
            return Wall()
        layout = next((layout for its, layout in self._layouts if its is shard), Layout([], [], {}))
        imports = sum(p.time_ns for p in layout.outside.get(MAIN, ()) if p.stack and p.stack[-1].function == IMPORT)
        loading = sum(
            s.node.total_ns for s in layout.other_steps if s.node.role is Role.LOADING and s.site.where == MAIN
        )
        rest = next(other for other in self.rest.shards if other.id == shard.id).tree(MEASURED).children
        repeats = {root.id for pipeline in self.pipelines if pipeline.is_repeat for root in pipeline.roots}
        work = busy_ns([root for root in rest if root.role is not Role.LOADING and root.id not in repeats])
        for pipeline in self.pipelines:
            work += sum(busy_ns(part.roots) for its, part in pipeline.parts if its is shard)
        if not work:  # it is all done by other processes
            work = busy_ns([root for pipeline in self.pipelines if not pipeline.is_repeat for root in pipeline.roots])
        total = shard.wall_ns or work
        imports = min(round(imports), total)
        loading = min(loading, total - imports)
        work = min(work, total - imports - loading)
        left = total - imports - loading - work
        idle = min(round(self._idle_ns(shard, layout)), left)
        return Wall(imports, loading, work, idle, left - idle)

    def _idle_ns(self, shard: Shard, layout: Layout) -> float:
        if any(self._requests.values()):
            return sum(piece.time_ns - piece.busy_ns for piece in layout.outside.get(MAIN, ()))
        return sum(loop.idle_ns for loop in self._entry_loops if loop.shard is shard)

    def _first_shard(self) -> Shard | None:
        shards = [shard for shard in self.run.shards if shard.wall_ns or shard.trees]
        return min(shards, key=lambda shard: (shard.process.is_worker, shard.process.rank or 0), default=None)

    def _loops(self) -> list[list[tuple[Loop, Layout]]]:
        """Each loop, with its part in each process."""
        found: dict[tuple[object, ...], list[tuple[Loop, Layout]]] = {}
        for _, layout in self._layouts:
            for loop in layout.loops:
                # That entry point says what an iteration is.
                if not any(step.node.name == ENTRY_POINT_NAME for step in loop.steps):
                    where = loop.id._replace(file=portable("", loop.id.file, None)[1])
                    found.setdefault(where, []).append((loop, layout))
        return list(found.values())

    def _holds_inference(self, steps: Iterable[Step]) -> bool:
        return assign_stages([step.node for step in steps], self._names).has_inference

    def _prepares_service(self, shard: Shard, steps: list[Step]) -> bool:
        """A service warms its model up, or builds an index, before it serves. A long job is an entry point even so."""
        own = self._requests[shard.id]
        everyones = [root for roots in self._requests.values() for root in roots]
        # One worker may still be starting while another serves.
        first_request = min((root.started_ns for root in own or everyones), default=0)
        served_ns = sum(root.total_ns for root in everyones)
        return bool(steps) and all(
            0 < node.ended_ns <= first_request and (node.calls <= _WARM_UP_CALLS or node.total_ns < served_ns)
            for node in (step.node for step in steps)
        )

    def _runs_a_model(self, loop: Loop) -> bool:
        return bool(loop.untimed_models) or self._holds_inference(loop.steps)

    def _loop_feeds(self, loop: Loop) -> bool:
        return not loop.untimed_models and self._feeds(loop.shard, loop.steps)

    def _feeds(self, shard: Shard, steps: list[Step]) -> bool:
        return (shard.process.is_worker or steps[0].site.where != MAIN) and not self._holds_inference(steps)

    def _sort_the_rest(self, has_model_loop: bool) -> None:
        setup = []
        for shard, layout in self._layouts:
            loops = [loop for loop in layout.loops if any(loop is entry for entry in self._entry_loops)]
            for step in sorted(layout.other_steps, key=lambda step: step.node.total_ns):
                self.sites[step.node.id] = step.site
            last_start = max((step.site.first_ns for loop in loops for step in loop.steps), default=-1)
            for loop in layout.loops:
                if loop not in loops and has_model_loop and self._loop_feeds(loop):
                    for piece in (piece for piece in loop.pieces if piece.stack):
                        self._beside(shard, loop.steps[0].site.where, loop.steps[0].site.stack).pieces.append(piece)
            for step in (*layout.other_steps, *(s for loop in layout.loops if loop not in loops for s in loop.steps)):
                if step.node.role is Role.BATCH:
                    continue
                is_in_no_loop = step in layout.other_steps and step.node.name != ENTRY_POINT_NAME
                is_before_loop = is_in_no_loop and step.site.first_ns <= last_start
                if step.node.role is Role.LOADING or is_before_loop or self._prepares_service(shard, [step]):
                    if step.node.calls:
                        setup.append(step.node)
                elif has_model_loop and self._feeds(shard, [step]):
                    self._beside(shard, step.site.where, step.site.stack).steps.append(step)
                else:
                    continue
                self._taken.add((shard.id, step.number))
            runs_model = any(map(self._runs_a_model, loops))
            for where, pieces in layout.outside.items():
                feeds = shard.process.is_worker and not runs_model and where == MAIN
                for piece in pieces:
                    if piece.stack and (feeds or (where != MAIN and any(place.is_yours for place in piece.stack))):
                        self._beside(shard, where, piece.stack).pieces.append(piece)
        self.setup = merged(setup)
        wholes = [shard.whole_run for shard, _ in self._layouts if shard.whole_run is not None]
        for background in self._background.values():
            # A call with no timed call in it is one exact row. The own time of any other is split.
            parents = {node.location for node in descend([step.node for step in background.steps]) if node.children}
            background.inside = {at: [seen for whole in wholes for seen in whole.inside.get(at, ())] for at in parents}

    def _beside(self, shard: Shard, where: str, stack: Stack) -> Background:
        function = next((place.function.rpartition("<locals>.")[2] for place in stack if place.is_yours), "")
        runner = Runner(TASK if where == TASK else THREAD, function)
        if shard.process.is_worker:
            runner = Runner(WORKERS)
        return self._background.setdefault(runner, Background(runner))

    def _without_taken(self, shard: Shard) -> Shard:
        keys = {TreeKey(phase, site) for its, site in self._taken if its == shard.id for phase in (MEASURED, TRACED)}
        return replace(shard, trees={key: top for key, top in shard.trees.items() if key not in keys})


def busy_ns(roots: Collection[Node]) -> int:
    """Their time, but no more than passed, since they may have run side by side."""
    total, timed = sum(root.total_ns for root in roots), [root for root in roots if root.ended_ns]
    period = max(root.ended_ns for root in timed) - min(root.started_ns for root in timed) if timed else total
    return total if total <= 1.25 * period else period  # a loop's own period is an estimate
