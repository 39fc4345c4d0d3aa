"""The few sentences that a report ends with: what ran, its largest cost, and what to do next.

Those are about the steady state. The first pass and start-up get sentences of their own, if they are large.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pipeinstr.analysis.costs import OTHER, Cost, by_operation, costs_of
from pipeinstr.analysis.elapsed import is_side_by_side
from pipeinstr.analysis.elsewhere import Elsewhere, elsewhere
from pipeinstr.analysis.entries.account import Account, Wall, busy_ns
from pipeinstr.analysis.entries.pipelines import NS_PER_MS, EntryKind, Pipeline
from pipeinstr.analysis.entries.sampled_rows import FRAMEWORK
from pipeinstr.analysis.findings.finding import Finding
from pipeinstr.analysis.findings.slowdown import slowed_step_advice
from pipeinstr.analysis.first_pass import count_of_first_passes, one_off_ns
from pipeinstr.analysis.notes import how_to_sample
from pipeinstr.analysis.service_verdict import of_a_full_server, on_headroom, queue_advice
from pipeinstr.analysis.trials import TunedCall, can_be_replayed, tuned_calls
from pipeinstr.analysis.wording import duration, percent
from pipeinstr.model.labels import INFERENCE, POOL_WAIT, STAGES
from pipeinstr.model.stacks import TASK, THREAD

_WAITING = 0.5
_EXPLAINS_WAIT = 0.25
_START_UP_RATIO = 3  # start-up is worth a sentence once it is this many times the work
_NOTHING_LEFT_OUT = 0.1  # of the run, for advice on a share to hold
_MUCH_ELSEWHERE = 0.25  # of all the work
_FULL_LOOP = 0.7
_VISIBLE, _SLIGHT = 0.005, 0.05
_MOSTLY_MODEL = 2 / 3
_WORTH_SAYING_NS = 20_000_000
_UNITS = {
    EntryKind.LOOP: ("pass", "passes"),
    EntryKind.REQUEST: ("request", "requests"),
    EntryKind.ONE_CALL: ("call", "calls"),
}


class Verdict:
    """`program` is the costs of the code outside all entry points, and `findings` are the main entry point's."""

    def __init__(
        self, account: Account, program: list[Cost], background: list[Cost], wall: Wall, findings: list[Finding]
    ) -> None:
        self._account, self._wall, self._findings = account, wall, findings
        self._is_sampled = any(shard.whole_run and shard.whole_run.sampler for shard in account.run.shards)
        self._main = main = account.pipelines[0]
        self._feeders = [] if main.is_request else background or program  # a server's workers feed nothing
        self._one_off = one_off_ns(main)
        self._steady_ns = main.end_to_end_ns - sum(self._one_off.values())
        self._all_costs = costs_of(main, less_ns=self._one_off)
        self._costs = by_operation(self._all_costs)
        self.elsewhere = elsewhere(account, program, wall) if self._is_sampled else Elsewhere([], 0, {})

    @property
    def text(self) -> str:
        main, rest = self._main, self.elsewhere
        has_no_loop = main.kind is EntryKind.STEPS or (main.iters == 1 and main.are_passes_counted)
        if has_no_loop and rest.time_ns > max(_NOTHING_LEFT_OUT * rest.work_ns, _WORTH_SAYING_NS):
            sentences = self._on_a_script()
        elif self.is_about_elsewhere:
            sentences = self._on_the_cost_elsewhere()
        else:
            sentences = self._on_the_main_entry_point()
        return " ".join(f"{sentence.rstrip('.')}." for sentence in (*sentences, *self._on_what_happens_once()))

    @property
    def is_about_elsewhere(self) -> bool:
        """Whether the program's largest cost lies outside its main entry point."""
        in_main_ns = self._costs[0].share * self.elsewhere.main_ns * self._steady_ns / self._main.end_to_end_ns
        others = [cost for cost in self.elsewhere.costs[:1] if cost.operation != self._costs[0].operation]
        return any(cost.ms * NS_PER_MS > max(in_main_ns, _WORTH_SAYING_NS) for cost in others)

    def _on_the_main_entry_point(self) -> Iterator[str]:
        main, costs = self._main, self._costs
        largest = _largest(costs[0], main, self._feeders, self._is_sampled)
        if self._is_sampled and (at_work := _on_a_full_event_loop(main, self._all_costs)):
            costs = by_operation(at_work)
            busy = f"they keep the event loop busy for {duration(_period_ns(main))}"
            largest = f"They mostly wait for each other, since {busy}: {_takes(costs[0], 'that')}"
        next_step = self._next_step(costs)
        full = of_a_full_server(self._account, largest, costs[0])
        if full is not None and not (costs[0].is_queue and main.batches and full[0] == largest):
            largest, next_step = full
        if slowed := slowed_step_advice(self._findings):
            next_step = slowed if full is None else f"{next_step}. {slowed}"
        yield from (self._headline(), largest, next_step, *on_headroom(self._account))
        rest = self.elsewhere
        if rest.time_ns > max(_MUCH_ELSEWHERE * rest.work_ns, _WORTH_SAYING_NS):
            times = f"{duration(rest.time_ns)} against {duration(rest.main_ns)}"
            yield f"Look outside it too, {times}: {_takes(rest.costs[0], 'the two together')}"

    def _on_the_cost_elsewhere(self) -> Iterator[str]:
        rest = self.elsewhere
        yield self._headline()
        part = f"{percent(rest.main_ns / rest.work_ns)} of the {duration(rest.work_ns)} after start-up"
        yield f"But that is only {part}: outside it, {_takes(rest.costs[0], 'that')}"
        in_main = _takes(self._costs[0], "the loop" if self._main.is_loop else "the entry point")
        yield slowed_step_advice(self._findings) or f"Start there; next, {in_main}"

    def _on_a_script(self) -> Iterator[str]:
        """With no loop, the model's call is one step among the others."""
        rest = self.elsewhere
        inside = [replace(cost, share=cost.share * rest.main_ns / rest.work_ns) for cost in self._costs]
        costs = sorted(rest.costs + inside, key=lambda cost: -cost.share)
        yield f"The program took {duration(rest.work_ns)} after start-up"
        yield _largest(costs[0], self._main, [], is_sampled=True)
        yield self._advice(costs, _share_of(costs, INFERENCE))

    def _on_what_happens_once(self) -> Iterator[str]:
        if self._one_off:
            node = max(self._one_off, key=self._one_off.__getitem__)
            row, time_ns = self._main.sampled.get(node), sum(self._one_off.values())
            where = f", most of it in {row.name if row else node.name}" if 2 * self._one_off[node] > time_ns else ""
            unit, more = _unit(self._main)[0], f"{duration(time_ns)} more"
            if count_of_first_passes(self._main) > 1:
                yield f"The first {unit} of each process took {more} in all{where}"
            else:
                yield f"The first {unit} took {more}{where}"
        start_up, work_ns = self.elsewhere.start_up, self.elsewhere.work_ns
        if sum(start_up.values()) > _START_UP_RATIO * work_ns and not self._wall.idle:
            parts = ", ".join(f"{name} {duration(time)}" for name, time in start_up.items() if time)
            yield f"Start-up ({parts}) took far longer than the work, so if this runs often, keep the process alive"

    def _headline(self) -> str:
        return _headline(self._main, self._all_costs, self._steady_ns)

    def _next_step(self, costs: list[Cost]) -> str:
        """A share says what a change could save only if the total leaves no time out."""
        main, wall = self._main, self._wall
        if costs[0].is_queue:
            return queue_advice(main, costs, self._account)
        model = min(_share_of(self._all_costs, INFERENCE) * main.end_to_end_ns / _period_ns(main), 1)
        left_out = wall.other / (sum(wall) or 1)
        if main.is_request or (self._is_sampled and (main.entry is not None or self._is_all_explained(left_out))):
            return self._advice(costs, model)
        to_sample = "" if self._is_sampled else how_to_sample(self._account.run)
        covers = f"{percent(left_out)} of the run's {duration(sum(wall))} is outside "
        covers += "the loop" if main.is_loop else "any timed call"
        if left_out <= _NOTHING_LEFT_OUT and main.entry is not None:
            advice = f"Time more steps or {to_sample}" if costs[0].operation == OTHER else self._advice(costs, model)
            return f"{advice} ({covers})"
        covers = covers[0].upper() + covers[1:]
        return f"{covers}: {to_sample} to see where that goes" if to_sample else covers

    def _is_all_explained(self, left_out: float) -> bool:
        return left_out <= _NOTHING_LEFT_OUT or 2 * self.elsewhere.time_ns >= self._wall.other

    def _advice(self, costs: list[Cost], model: float) -> str:
        """`model` is the share of all inference."""
        largest = costs[0]
        if largest.operation == OTHER:
            return "Run it for longer, or time more of its steps with @benchmark.timeit"
        if largest.stage == INFERENCE and (part := largest.your_part) is not None:
            return f"That is your own code, so start at {part}"
        tuned = self._trials_of(largest)
        if tuned is not None:  # what was measured goes before what is likely
            return tuned.result
        advice = self._unmeasured_advice(costs, model)
        if can_be_replayed(largest, self._account.run):
            return f"{advice}. To measure what would help, run it with pipeinstr tune"
        return advice

    def _trials_of(self, cost: Cost) -> TunedCall | None:
        """Those of the call that this cost is, or is inside."""
        for call in tuned_calls(self._account.run, self._account.pipelines):
            has_result = call.measured or call.has_all_in_use
            if has_result and call.placed is not None and call.placed.pipeline is self._main and call.holds(cost):
                return call
        return None

    def _unmeasured_advice(self, costs: list[Cost], model: float) -> str:
        main, largest = self._main, costs[0]
        if finding := next((finding for finding in self._findings if finding.explains(largest)), None):
            return f"{finding.kind.slows_the_model} {finding.remedy}".strip().rstrip(".")
        if largest.is_remote and largest.mostly_fails:
            return "Most of those calls failed, so find out why first"
        if largest.is_remote:
            return "That is the network and the server, so make fewer or smaller calls, or more at once"
        if main.is_request and largest.sampled and largest.operation == FRAMEWORK:
            return "Your own code is the smaller part, so only fewer requests or more workers would help"
        if not main.staging.has_inference or is_side_by_side(main.roots):
            return "Work on that first"
        if largest.stage == INFERENCE and model >= _MOSTLY_MODEL:
            if model >= 1 - _VISIBLE:
                return "Work on the model"
            return f"Work on the model, since all the rest is {percent(1 - model)}"
        if main.queue_ns >= _SLIGHT * main.end_to_end_ns:
            return f"Work on that first, which may shorten the queue too ({percent(main.elapsed.queue)})"
        rest = next((cost for cost in costs if cost.stage != INFERENCE and cost.operation != OTHER), None)
        if largest.stage == INFERENCE and rest is not None:
            return f"{_saving(model)}, and next comes {rest.name_and_place} with {percent(rest.share)}"
        return _saving(model)


def verdict_without_entry_points(program: list[Cost], background: list[Cost], is_lost: bool) -> str:
    if is_lost or not (program or background):
        return "Nothing was measured."
    busiest = max(background, key=lambda cost: cost.busy_ms, default=None)
    if busiest is not None and busiest.busy_ms > max((cost.busy_ms for cost in program), default=0):
        whose = (
            "the workers' time" if busiest.is_in_workers else f"the time of {busiest.runner and busiest.runner.name}"
        )
        return f"No model call was seen. {_takes(busiest, whose)}."
    return f"No model call was seen. {_takes(by_operation(program)[0], 'the time in your own code')}."


def verdict_on_timed_calls(pipelines: list[Pipeline]) -> str:
    """Where nothing is known of the time around them, and so no advice is safe."""
    if not pipelines or not (main := pipelines[0]).end_to_end_ns:
        return "Nothing was measured."
    costs = costs_of(main)
    return f"{_headline(main, costs, main.end_to_end_ns)}. {_largest(by_operation(costs)[0], main, [], False)}."


def _headline(main: Pipeline, costs: list[Cost], steady_ns: float) -> str:
    one, many = _unit(main)
    if not main.are_passes_counted:
        count = f"{duration(steady_ns)} in all"
    elif main.iters == 1:
        count = f"1 {one}, {duration(steady_ns)}"
    else:
        count = f"{main.iters:,} {many}, {duration(steady_ns / main.iters)} each"
    if steady_ns < main.end_to_end_ns:
        count += " after the first"
    queue = sum(cost.share for cost in costs if cost.is_queue)
    shares = [f"{stage} {_share_of(costs, stage):.0%}" for stage in STAGES]
    rest = {"queue": queue, "other": _share_of(costs, None) - queue}
    shares += [f"{name} {share:.0%}" for name, share in rest.items() if share >= _VISIBLE]
    if is_side_by_side(main.roots):
        shares.append("side by side")
    if main.unplaced and not main.staging.has_inference:
        shares = ["no model was seen in it"]
    name = "The timed steps" if main.kind is EntryKind.STEPS else main.name
    return f"{name}: {count} ({', '.join(shares)})"


def _unit(main: Pipeline) -> tuple[str, str]:
    return _UNITS.get(main.kind, ("iteration", "iterations"))


def _share_of(costs: list[Cost], stage: str | None) -> float:
    return sum(cost.share for cost in costs if cost.stage == stage)


def _saving(model: float) -> str:
    return f"A faster model would save {'at most ' if model >= _VISIBLE else ''}{percent(model)}"


def _period_ns(main: Pipeline) -> int:
    """What a saving is a share of. Tasks take turns on one thread, so their times overlap and their work does not."""
    are_tasks = bool(main.sites) and all(site.where == TASK for site in main.sites.values())
    if main.parts and are_tasks and not (main.queues or main.batches or main.in_jobs):
        return sum(busy_ns(part.roots) for _, part in main.parts) or main.end_to_end_ns
    return main.end_to_end_ns


def _on_a_full_event_loop(main: Pipeline, costs: list[Cost]) -> list[Cost]:
    """The costs without their waits, as shares of the time that passed. Empty unless its tasks fill that time."""
    period, at_work = _period_ns(main), []
    if period >= main.end_to_end_ns:
        return []
    for cost in costs:
        if cost.operation != OTHER:
            ms = cost.busy_ms if cost.sampled else cost.ms
            share = ms * main.iters * NS_PER_MS / period
            at_work.append(replace(cost, ms=ms, share=share, waiting=None if cost.sampled else cost.waiting))
    # More than all the time means that a timed call holds an `await`, and so is no measure of work.
    return at_work if _FULL_LOOP <= sum(cost.share for cost in at_work) <= 1.1 else []


def _largest(largest: Cost, main: Pipeline, beside: list[Cost], is_sampled: bool) -> str:
    if largest.operation == OTHER:
        why = "there are too few samples to say where" if is_sampled else "no timed step covers it"
        return f"Other is {percent(largest.share)} of it, and {why}"
    if largest.is_queue:
        where = f"{'for' if largest.sampled else 'in'} {largest.name_and_place}"
        if largest.operation == POOL_WAIT:
            where = "for a thread"
        return f"Waiting {where} takes {percent(largest.share)} of it"
    sentence = _takes(largest, "it")
    if largest.rows > 1:
        sentence += f", called from {largest.rows} places"
    if _is_waiting(largest):
        sentence += _what_it_waits_for(largest, main, beside)
    return sentence


def _what_it_waits_for(wait: Cost, main: Pipeline, beside: list[Cost]) -> str:
    """The rest of a sentence, or nothing if no code that ran beside the wait explains it."""
    busiest = max(beside, key=lambda cost: cost.busy_ms, default=None)
    if busiest is None or _is_waiting(busiest):
        return ""
    wait_ms = wait.share * busy_ns(main.roots) / NS_PER_MS
    # Code that ran for a fraction of the wait does not explain it, nor does the main thread explain its own.
    busy_ms = sum(cost.busy_ms for cost in beside if cost.runner == busiest.runner)
    is_on_threads = bool(main.sites) and all(site.where == THREAD for site in main.sites.values())
    is_beside = busiest.runner is not None or is_on_threads
    if not is_beside or busy_ms < _EXPLAINS_WAIT * wait_ms:
        return ""
    if busiest.runner is None:
        who = "the main thread spends"
    elif busiest.is_in_workers:
        who = "the workers spend"
    else:
        who = f"{busiest.runner.name} spends"
    detail = f", {busiest.inside}" if busiest.inside else ""
    share = percent(busiest.share)
    if busiest.runner is not None and busiest.runner.kind == TASK:  # tasks wait side by side, and work in turn
        share = f"{percent(min(busiest.busy_ms / wait_ms, 1))} of that time"
    return f" while {who} {share} in {busiest.name_and_place}{detail}"


def _takes(cost: Cost, whole: str) -> str:
    sentence = f"{cost.name_and_place} takes {percent(cost.share)} of {whole}"
    if _is_waiting(cost):
        return f"{sentence}, waiting"
    return f"{sentence}, {cost.inside}" if cost.inside else sentence


def _is_waiting(cost: Cost) -> bool:
    return (cost.waiting or 0) >= _WAITING and cost.stage != INFERENCE and not cost.is_loading
