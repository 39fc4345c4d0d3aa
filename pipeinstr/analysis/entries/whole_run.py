"""Sorts all of a run's time: into loops and other entry points, set-up, background, and the rest of the program."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pipeinstr.analysis.entries.loops import Layout, Loop, LoopId, Step, lay_out
from pipeinstr.analysis.entries.outermost import reported_operations
from pipeinstr.analysis.entries.pipelines import EntryKind, Pipeline, find_pipelines, ranked
from pipeinstr.analysis.entries.sampled_rows import (
    ENOUGH_SAMPLES,
    SampledRow,
    StackTime,
    marked_as_sampled,
    rows_around_handler,
    rows_beside,
    rows_of_thread,
    scaled,
    stage_beside,
    without_framework,
)
from pipeinstr.analysis.entries.stages import Staging, assign_stages
from pipeinstr.model.histogram import Histogram
from pipeinstr.model.labels import ENTRY_POINT_NAME, INFERENCE, POOL_WAIT, POSTPROCESSING, PREPROCESSING
from pipeinstr.model.roles import Form, Role
from pipeinstr.model.run import MEASURED, TRACED, WARMUP, Run, Shard, TreeKey
from pipeinstr.model.stacks import IMPORT, MAIN, OWN, REQUESTS, TASK, THREAD, CallSite, Stack, StackSamples
from pipeinstr.model.tree import Node, descend, merge_trees, portable

WORKERS = "workers"
_WARM_UP_CALLS = 20
_IDLE = 0.8  # a row that waits for this much of its time, while the work runs elsewhere, is waiting for that work


class Wall(NamedTuple):
    """The first process's run, in nanoseconds."""

    imports: int = 0
    loading: int = 0
    work: int = 0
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
    inside: dict[str, list[StackSamples]] = field(
        default_factory=dict
    )  # samples of its timed calls' own time, by location


class WholeRunView:
    def __init__(self, run: Run) -> None:
        self.run = run
        self._names = frozenset(run.inference_operations)
        self._layouts = [(shard, lay_out(shard, shard.whole_run)) for shard in run.shards if shard.whole_run]
        self._taken: set[tuple[str, int]] = set()  # the sites, by shard, that are in a loop, set-up or background
        self._background: dict[Runner, Background] = {}
        self.notes: list[str] = []
        self.setup: list[Node] = []
        self.sites: dict[int, CallSite] = {}  # of the outermost calls that are in no loop, by id

        self._requests = {
            shard.id: [root for root in shard.tree(MEASURED).children if root.role is Role.REQUEST and root.calls]
            for shard in run.shards
        }
        loops = [parts for parts in self._loops() if not all(self._prepare_service(p.shard, p.steps) for p in parts)]
        has_model_loop = any(self._holds_inference(loop.steps) for parts in loops for loop in parts)
        entries = [parts for parts in loops if not (has_model_loop and self._feeds(parts[0].shard, parts[0].steps))]
        self.pipelines = [self._loop_pipeline(parts) for parts in entries]
        self._entry_loops = [loop for parts in entries for loop in parts]
        self._taken |= {(loop.shard.id, step.number) for loop in self._entry_loops for step in loop.steps}
        self._sort_the_rest(has_model_loop)
        # Without the calls that are in a loop, set-up or background.
        self.rest = replace(run, shards=[self._without_taken(shard) for shard in run.shards])
        roots = reported_operations(self.rest)[0]
        self.setup += [root for root in roots if root.role is Role.LOADING]  # those that have no site
        self.pipelines += find_pipelines(
            [root for root in roots if root.role is not Role.LOADING], self._names, run.batch_size
        )
        self.pipelines = ranked(self.pipelines)
        self._seen_in_requests = without_framework(
            one
            for shard, _ in self._layouts
            if shard.whole_run is not None
            for one in shard.whole_run.inside.get(REQUESTS, ())
        )
        sites_left = {(shard.id, key.site) for shard in self.rest.shards for key in shard.trees if key.phase != WARMUP}
        for pipeline in self.pipelines:
            pipeline.shards = self.rest.shards
            if not pipeline.is_loop:
                pipeline.call_sites = sites_left
            if pipeline.kind is EntryKind.STEPS:
                pipeline.sites = self.sites
            self._split_own_times(pipeline)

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
        pieces = [piece for piece in first[1].outside.get(MAIN, ()) if _is_program(piece.stack)]
        if all(step.site.where == THREAD for step in steps):  # tasks that hand the model to a thread are the program
            pieces += [p for p in first[1].outside.get(TASK, ()) if _is_program(p.stack) and (p.waiting or 0) < _IDLE]
        if sum(piece.samples for piece in pieces) < ENOUGH_SAMPLES:
            return []
        here = [step for step in steps if step.site.where == MAIN]
        calls = [step.site.stack for step in sorted(here, key=lambda step: not self._holds_inference([step]))]
        rows = rows_beside(pieces, calls) if calls else rows_of_thread(pieces)
        if self.pipelines and not calls:  # the main thread only waits for the others, or runs their event loop
            rows = [row for row in rows if (row.waiting or 0) < _IDLE]
        if any(self._requests.values()):  # the server's own frames, and its wait for requests
            rows = [row for row in rows if row.place.is_yours and (row.waiting or 0) < _IDLE]
        return sorted(rows, key=lambda row: -row.time_ns)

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
        return Wall(imports, loading, work, total - imports - loading - work)

    def _first_shard(self) -> Shard | None:
        shards = [shard for shard in self.run.shards if shard.wall_ns or shard.trees]
        return min(shards, key=lambda shard: (shard.process.is_worker, shard.process.rank or 0), default=None)

    def _loops(self) -> list[list[Loop]]:
        """Each loop, with its part in each process."""
        found: dict[tuple[object, ...], list[Loop]] = {}
        for _, layout in self._layouts:
            for loop in layout.loops:
                # That entry point says what an iteration is.
                if not any(step.node.name == ENTRY_POINT_NAME for step in loop.steps):
                    found.setdefault((*portable("", loop.id.file, None), *loop.id[1:]), []).append(loop)
        return list(found.values())

    def _holds_inference(self, steps: Iterable[Step]) -> bool:
        return assign_stages([step.node for step in steps], self._names).has_inference

    def _prepare_service(self, shard: Shard, steps: list[Step]) -> bool:
        """A service warms its model up, or builds an index, before it serves. A long job is an entry point even so."""
        own = self._requests[shard.id]
        everyones = [root for roots in self._requests.values() for root in roots]
        # One worker may still be starting while another serves.
        first_request = min((root.started_ns for root in own or everyones), default=0)
        served_ns = sum(root.total_ns for root in everyones)
        return all(
            0 < node.ended_ns <= first_request and (node.calls <= _WARM_UP_CALLS or node.total_ns < served_ns)
            for node in (step.node for step in steps)
        )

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
                if loop not in loops and has_model_loop and self._feeds(shard, loop.steps):
                    for piece in (piece for between in loop.between for piece in between.pieces if piece.stack):
                        self._beside(shard, loop.steps[0].site.where, loop.steps[0].site.stack).pieces.append(piece)
            for step in (*layout.other_steps, *(s for loop in layout.loops if loop not in loops for s in loop.steps)):
                if step.node.role is Role.BATCH:
                    continue
                is_in_no_loop = step in layout.other_steps and step.node.name != ENTRY_POINT_NAME
                is_before_loop = is_in_no_loop and step.site.first_ns <= last_start
                if step.node.role is Role.LOADING or is_before_loop or self._prepare_service(shard, [step]):
                    if step.node.calls:
                        setup.append(step.node)
                elif has_model_loop and self._feeds(shard, [step]):
                    self._beside(shard, step.site.where, step.site.stack).steps.append(step)
                else:
                    continue
                self._taken.add((shard.id, step.number))
            runs_model = self._holds_inference(step for loop in loops for step in loop.steps)
            for where, pieces in layout.outside.items():
                feeds = shard.process.is_worker and not runs_model and where == MAIN
                for piece in pieces:
                    if piece.stack and (feeds or (where != MAIN and any(place.is_yours for place in piece.stack))):
                        self._beside(shard, where, piece.stack).pieces.append(piece)
        self.setup = _merged(setup)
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

    def _loop_pipeline(self, parts: list[Loop], with_parts: bool = True) -> Pipeline:
        steps = _merged(step.node for loop in parts for step in loop.steps)
        staging = assign_stages(steps, self._names)
        models = [root for root in steps if INFERENCE in map(staging.stages.get, descend([root]))]
        model_ids = {root.id for root in models}
        calls = [step.stack for loop in parts for step in loop.steps if step.node.id in model_ids]
        pieces = [piece for loop in parts for piece in _measured_pieces(loop, calls[0] if calls else None)]
        between = round(sum(piece.time_ns for piece in pieces))
        timed, iters = sum(step.total_ns for step in steps), max(round(sum(loop.passes for loop in parts)), 1)

        where = parts[0].id
        entry = Node(_name_of(where), f"{where.file}:{where.line}", calls=iters, iters=iters, children=steps[:])
        entry.total_ns, entry.self_ns = timed + between, between
        entry.started_ns = min((step.started_ns for step in steps if step.ended_ns), default=0)
        edges = max(self._edges_ns(loop, calls[0] if calls else None) for loop in parts)
        entry.ended_ns = max(step.ended_ns for step in steps)
        if entry.started_ns:
            entry.ended_ns += edges
        own_ns = max(loop.own_ns // max(loop.starts, 1) for loop in parts)
        entry.ended_ns = max(entry.ended_ns - own_ns, entry.started_ns)
        pacer = models[0] if models else steps[0]
        entry.iterations = _pass_times(parts, pacer)
        instances = self._instances(steps, staging, iters)
        kind = EntryKind.JOB if where.is_function else EntryKind.LOOP
        pipeline = Pipeline(kind, entry, entry.children, staging, pacer, iters, instances)
        pipeline.call_sites = {(loop.shard.id, step.number) for loop in parts for step in loop.steps}
        pipeline.sites = {step.node.id: step.site for loop in parts for step in loop.steps}
        self._add_rows(
            pipeline, entry, pieces, rows_beside(pieces, calls) if calls else _rows_without_model(parts, pieces)
        )
        pipeline.pieces = [StackTime(step.stack, step.node.total_ns, 0, None) for loop in parts for step in loop.steps]
        pipeline.pieces += [p for p in pieces if pipeline.sampled and p.stack and p.stack[-1].function != OWN]
        if with_parts:
            alone = len(parts) == 1
            pipeline.parts = [(loop.shard, pipeline if alone else self._loop_pipeline([loop], False)) for loop in parts]
        return pipeline

    def _edges_ns(self, loop: Loop, model_call: Stack | None) -> int:
        """How much longer a loop ran than from the start of its first timed call to the end of its last."""
        edges = replace(loop, between=[between for between in loop.between if between.is_edge])
        pieces, starts = list(_measured_pieces(edges, model_call)), loop.starts or 1
        time = sum(piece.time_ns for piece in pieces) / starts
        if loop.steps[0].site.where != TASK:
            return round(time)
        # While a task waits, others make their calls, unless the event loop has nothing to run.
        running = sum(piece.time_ns * (1 - piece.waiting) for piece in pieces if piece.waiting is not None) / starts
        around = _in_event_loop(next(layout for shard, layout in self._layouts if shard is loop.shard))
        idle = sum(piece.time_ns * (piece.waiting or 0) for piece in around)
        calls = max(step.node.ended_ns for step in loop.steps) - min(step.node.started_ns for step in loop.steps)
        return round(min(time, running + idle, max(sum(piece.time_ns for piece in around) - calls, 0)))

    def _instances(self, steps: list[Node], staging: Staging, iters: int) -> float:
        # What `auto` reads off a model's input says less than what the user or a library's entry point was given.
        given = (
            s.items for s in steps if s.items and not (s.form is Form.HOOK and (s.label == INFERENCE or not s.children))
        )
        inputs = (node.items for node in descend(steps) if node.items and staging.stages[node] == INFERENCE)
        return next(given, 0) or iters * (self.run.batch_size or 0) or next(inputs, 0) or iters

    def _split_own_times(self, pipeline: Pipeline) -> None:
        """Give an entry point and each sub-pipeline rows for the time that they spend outside their timed calls."""
        stages = pipeline.staging.stages
        wholes = [shard.whole_run for shard, _ in self._layouts if shard.whole_run is not None]
        for node in list(descend(pipeline.steps if pipeline.is_loop else pipeline.roots)):
            seen = [one for whole in wholes for one in whole.inside.get(node.location, ())]
            if node.role is Role.REQUEST:
                pieces = _own_pieces(node, self._seen_in_requests)
                self._add_rows(pipeline, node, pieces, rows_around_handler(pieces))
            elif node.role is Role.HANDLER and (stage := stages.get(node)) is not None:  # it has no model in it
                pieces = _own_pieces(node, seen)
                self._add_rows(pipeline, node, pieces, [replace(row, stage=stage) for row in rows_beside(pieces, ())])
            elif stages.get(node) is None and node not in pipeline.sampled and not node.role.is_wait and seen:
                models = [child for child in node.children if INFERENCE in map(stages.get, descend([child]))]
                # A request hands its work to a batch where it enqueues it.
                queues = [child for child in node.children if child.role is Role.QUEUE]
                callers = [caller for model in models for caller in (queues if model.role is Role.BATCH else [model])]
                calls = [call for one in callers for whole in wholes if (call := whole.called_from.get(str(one.id)))]
                pieces = _own_pieces(node, seen)
                # Where the model is called from another thread or task, there is nothing to place them by.
                self._add_rows(pipeline, node, pieces, rows_beside(pieces, calls, is_placed=bool(calls) or not models))

    def _add_rows(self, pipeline: Pipeline, parent: Node, pieces: list[StackTime], rows: list[SampledRow]) -> None:
        if sum(piece.samples for piece in pieces) < ENOUGH_SAMPLES:
            return
        nodes = {}
        exact_ns, given_ns = 0.0, 0
        for row in rows:
            exact_ns += row.time_ns  # rounded as a sum, or a few nanoseconds would be left over as Other
            time = min(round(exact_ns) - given_ns, parent.own_ns)
            given_ns += time
            node = Node(marked_as_sampled(row.title), row.place.location, row.stage, total_ns=time, self_ns=time)
            parent.self_ns -= time
            nodes[node], pipeline.staging.stages[node] = row, row.stage
        pipeline.sampled |= nodes
        before = [node for node in nodes if node.label == PREPROCESSING]
        parent.children[:] = [*before, *parent.children, *(node for node in nodes if node.label != PREPROCESSING)]


def _own_pieces(node: Node, seen: list[StackSamples]) -> list[StackTime]:
    """While a call is in a queue or a batch, samples find it waiting in its own code. That is not its own time."""
    own = node.own_ns
    waited = sum(c.total_ns for c in node.children if c.role in (Role.QUEUE, Role.BATCH) and c.name != POOL_WAIT)
    if not waited:
        return scaled(seen, own)
    pieces = scaled(seen, own + waited)
    # The wait is in one place or few, so the longest waits give it up first.
    for at in sorted(range(len(pieces)), key=lambda at: -pieces[at].time_ns * (pieces[at].waiting or 0)):
        piece = pieces[at]
        if taken := min(waited, piece.time_ns * (piece.waiting or 0)):
            left = piece.time_ns - taken
            pieces[at] = piece._replace(time_ns=left, samples=round(piece.samples * left / piece.time_ns))
            waited -= round(taken)
    total = sum(piece.time_ns for piece in pieces)
    return [piece._replace(time_ns=piece.time_ns * own / total) for piece in pieces if piece.time_ns]


def _measured_pieces(loop: Loop, model_call: Stack | None) -> Iterator[StackTime]:
    """What follows the model belongs to the pass before a gap, and what precedes it to the pass after."""
    for between in loop.between:
        for piece in between.pieces:
            stage = stage_beside(piece.stack, model_call) if piece.stack else None
            if not all(between.is_measured) and (stage is None or not between.is_measured[stage != POSTPROCESSING]):
                continue
            if between.is_last and model_call and stage == PREPROCESSING and (piece.waiting or 0) >= _IDLE:
                continue  # it waited for an input that never came
            if not (between.is_edge and piece.stack and piece.stack[-1].function == OWN):  # we read the source there
                yield piece._replace(time_ns=piece.time_ns * loop.scale)


def _rows_without_model(parts: list[Loop], pieces: list[StackTime]) -> list[SampledRow]:
    rows = rows_beside(pieces, [step.stack for loop in parts for step in loop.steps], is_placed=False)
    return [replace(row, stage=PREPROCESSING) for row in rows]


def _pass_times(parts: list[Loop], pacer: Node) -> Histogram:
    """The times between the calls of a step that runs once in each pass, if there is one."""
    times = Histogram()
    if parts[0].id.is_function:  # its calls have idle time between them
        return times
    for loop in parts:
        once = [step for step in loop.steps if step.node.calls == loop.passes and not step.node.is_stream]
        for step in sorted(once, key=lambda step: step.node.id != pacer.id)[:1]:
            times.merge(step.site.intervals)
    return times


def _name_of(loop: LoopId) -> str:
    return (
        loop.name.rpartition("<locals>.")[2]
        if loop.is_function
        else f"Loop at {portable('', loop.file, None)[1]}:{loop.line}"
    )


def _merged(nodes: Iterable[Node]) -> list[Node]:
    """One copy of each operation, in the order in which they first come."""
    by_operation: dict[tuple[object, ...], list[Node]] = {}
    for node in nodes:
        by_operation.setdefault(portable(*node.operation), []).append(Node(children=[node]))
    return [merge_trees(tops).children[0] for tops in by_operation.values()]


def busy_ns(roots: Collection[Node]) -> int:
    """Their time, but no more than passed, since they may have run side by side."""
    total, timed = sum(root.total_ns for root in roots), [root for root in roots if root.ended_ns]
    period = max(root.ended_ns for root in timed) - min(root.started_ns for root in timed) if timed else total
    return total if total <= 1.25 * period else period  # a loop's own period is an estimate


def _in_event_loop(layout: Layout) -> list[StackTime]:
    """The time that threads spent in an event loop. While it runs a task, the thread's own piece has no stack."""
    return [
        piece
        for where, pieces in layout.outside.items()
        for piece in (pieces if where != TASK else ())
        if not piece.stack or any("/asyncio/" in place.file.replace("\\", "/") for place in piece.stack)
    ]


def _is_program(stack: Stack) -> bool:
    return any(place.is_yours for place in stack) and stack[-1].function not in (IMPORT, OWN)
