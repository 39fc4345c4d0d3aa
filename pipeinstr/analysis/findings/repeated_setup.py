"""Each pass builds what one would serve: a client, a pool, a loader's workers, a table."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from pipeinstr.analysis.entries.step_names import IN_LOADER
from pipeinstr.analysis.findings.case import Case, short
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.findings.samples import RowSample, by_location, count_of, time_in
from pipeinstr.analysis.findings.statements import table_built_at
from pipeinstr.model.roles import Role
from pipeinstr.model.stacks import ENOUGH_SAMPLES

REPEATED_SETUP = FindingKind("repeated-setup", is_about_its_row=True, likely_saves=0.95)

_FEWEST_PASSES = 3
_SHARE = 0.1
_SHARE_OF_RESTARTS = 0.05  # they are the lesser part of what new workers cost: their first batches come late too
_MOSTLY = 0.5
_LOADER_STARTS = re.compile(r"/dataloader\.py:(_MultiProcessingDataLoaderIter\.)?__init__$", re.MULTILINE)
_LOADER_STOPS = re.compile(r"/dataloader\.py:\S*_shutdown_workers$", re.MULTILINE)


class _Setup(NamedTuple):
    seen: str
    remedy: str  # {before} is when to do it instead
    frames: str = ""  # a pattern for one of the library's frames
    called: str = ""  # or for what the user's line calls, which is all that a native function shows

    def holds(self, sample: RowSample) -> bool:
        if self.frames and re.search(self.frames, sample.library_frames, re.MULTILINE):
            return True
        return bool(self.called and re.fullmatch(self.called, sample.called))


_POOL = _Setup(
    "A new pool is started",
    "Start one pool {before}, and keep it. If its jobs are small, run them without one.",
    frames=r"/multiprocessing/pool\.py:(\w*Pool\.)?(__init__|terminate)$"
    r"|/futures/(process|thread)\.py:\S*(_spawn_process|_launch_processes|_adjust_(process|thread)_count)$",
)
_POOL_STOPS = re.compile(r"/futures/process\.py:\S*shutdown$", re.MULTILINE)
_WAITS_FOR_RESULTS = re.compile(r"/futures/_base\.py:\S*(result|as_completed|wait)$", re.MULTILINE)
# The first that fits a sample gets it. Python 3.10 has no class in a function's name.
_SETUPS = (
    _Setup(
        "A new client is made",
        "Make one client {before}, and use it for every call.",
        frames=r"(Client|Session|OpenAI|Anthropic)\.__init__$|/(httpx\d?|openai|anthropic)/_client\.py:__init__$"
        r"|/botocore/session\.py:\S*create_client$",
    ),
    _Setup(
        "A new SSL context is made",
        "Make one session or context {before}, and use it for every call.",
        frames=r"/ssl\.py:\S*(create_default_context|load_default_certs)$|/util/ssl_\.py:ssl_wrap_socket\Z",
        called=r".*\.load_(verify_locations|default_certs|cert_chain)",
    ),
    _Setup(
        "A new database connection is opened",
        "Connect once, {before}, or take connections from a pool.",
        called=r"(psycopg2?|pymysql|pyodbc|mysql\.connector|duckdb)\.connect|await asyncpg\.connect",
    ),
    _Setup(
        "A model is read from its file",
        "If it is the same each time, load it once, {before}.",
        called=r"(cv2?\.)?(CascadeClassifier|dnn\.readNet\w*)|dlib\.(shape_predictor|get_frontal_face_detector)"
        r"|fasttext\.load_model|(\w+\.)?SentencePieceProcessor",
    ),
    _Setup(
        "A table is built",
        "If it is the same each time, build it once, {before}.",
        frames=r"/librosa/filters\.py:mel$|/torchaudio/\S*:(_get_sinc_resample_kernel|melscale_fbanks)$",
        called=r"(\w+\.)*stopwords\.words",
    ),
    _Setup(
        "Regular expressions are compiled",
        "If they are the same each time, compile them once, {before}.",
        frames=r"/(re/_compiler|sre_compile)\.py:compile$",
    ),
)


def known_setups(case: Case) -> Iterator[Finding]:
    if case.pipeline.iters < _FEWEST_PASSES:
        return
    # What a library does inside a model's call or a load is not the user's to move.
    samples = [sample for sample in case.samples if _is_users_to_move(case, sample)]
    for setup in _SETUPS:
        its = [sample for sample in samples if setup.holds(sample)]
        samples = [sample for sample in samples if not setup.holds(sample)]
        # Inside a remote call, the part that waits is the network's.
        its = [sample for sample in its if sample.node.role is not Role.REMOTE or not _is_waiting(sample)]
        if _is_large_and_repeated(case, its):
            seen = f"{setup.seen} again and again"
            remedy = setup.remedy.format(before=case.before_the_passes)
            yield _finding(case, by_location(its)[0][0], time_in(its), seen, remedy)


def pools(case: Case) -> Iterator[Finding]:
    if samples := restarted_pools(case):
        seen, remedy = f"{_POOL.seen} again and again", _POOL.remedy.format(before=case.before_the_passes)
        yield _finding(case, by_location(samples)[0][0], time_in(samples), seen, remedy)


def loader_workers(case: Case) -> Iterator[Finding]:
    for samples in restarted_loaders(case):
        workers = [cost for cost in case.background if cost.is_in_workers]
        loading = sum(cost.share for cost in workers if "multiprocessing" not in cost.location)
        one_loader = "one loader for all the inputs, with persistent_workers=True if it is read more than once"
        if loading >= _MOSTLY:
            remedy = f"Keep {one_loader}."
        else:
            remedy = f"For so little work, set num_workers=0. Or keep {one_loader}."
        seen = "A DataLoader starts its workers again and again, and is waited for"
        yield _finding(case, by_location(samples)[0][0], time_in(samples), seen, remedy)


def tables(case: Case) -> Iterator[Finding]:
    if case.pipeline.iters < _FEWEST_PASSES:
        return
    for node, row in case.pipeline.sampled.items():
        samples = [sample for sample in case.samples if sample.node is node]
        if not _is_large_and_repeated(case, samples) or (row.waiting or 0) >= _MOSTLY:
            continue
        if any(setup.holds(sample) for setup in (*_SETUPS, _POOL) for sample in samples):
            continue
        if (name := table_built_at(case.run, row.place)) is not None:
            seen = (
                f"{name} is built again and again at {short(row.place.location)}, from nothing that changes there: "
                f"{case.size(case.share(time_in(samples)))}."
            )
            remedy = f"If it is the same each time, build it once, {case.before_the_passes}."
            share, location = case.share(time_in(samples)), row.place.location
            yield Finding(REPEATED_SETUP, subject=row.name, seen=seen, remedy=remedy, share=share, location=location)


RULES = (known_setups, pools, loader_workers, tables)


def restarted_pools(case: Case) -> list[RowSample]:
    """The samples of starting and stopping them, if that takes much of the time."""
    samples = [sample for sample in case.samples if _is_users_to_move(case, sample)]
    found = [sample for sample in samples if _POOL.holds(sample)]
    # `shutdown` waits for the jobs too, unless their results were waited for first.
    if any(_WAITS_FOR_RESULTS.search(sample.library_frames) for sample in samples):
        found += [sample for sample in samples if _POOL_STOPS.search(sample.library_frames)]
    return found if case.pipeline.iters >= _FEWEST_PASSES and _is_large_and_repeated(case, found) else []


def restarted_loaders(case: Case) -> Iterator[list[RowSample]]:
    """All the samples in each loader that spends much of the time on starting and stopping its workers."""
    if case.pipeline.iters < _FEWEST_PASSES:
        return
    in_loaders = [sample for sample in case.samples if any(IN_LOADER.search(p.file) for p in sample.piece.stack)]
    for samples in by_location(in_loaders):
        starts = [sample for sample in samples if _LOADER_STARTS.search(sample.library_frames)]
        starts = [sample for sample in starts if "/multiprocessing/" in sample.library_frames]
        stops = [sample for sample in samples if _LOADER_STOPS.search(sample.library_frames)]
        restarts = case.share(time_in(starts + stops))
        if starts and restarts >= _SHARE_OF_RESTARTS and _is_large_and_repeated(case, samples):
            yield samples


def _is_users_to_move(case: Case, sample: RowSample) -> bool:
    if sample.node.role is Role.REMOTE or sample.your_place is not None:
        return not case.is_unknown_model(sample.node)
    return False


def _is_waiting(sample: RowSample) -> bool:
    return (sample.piece.waiting or 0) >= _MOSTLY


def _is_large_and_repeated(case: Case, samples: list[RowSample]) -> bool:
    time_ns = time_in(samples)
    if case.share(time_ns) < _SHARE or count_of(samples) < ENOUGH_SAMPLES:
        return False
    # As in `if client is None`, which a late pass or each of a pool's threads may be the first to reach.
    is_conditional = any(place.branches for sample in samples for place in sample.piece.stack)
    return not (is_conditional and case.may_be_once(time_ns))


def _finding(case: Case, largest: RowSample, time_ns: float, seen: str, remedy: str) -> Finding:
    share = case.share(time_ns)
    return Finding(
        REPEATED_SETUP,
        subject=largest.node.name,
        seen=f"{seen} at {short(largest.location)}: {case.size(share)}.",
        remedy=remedy,
        share=share,
        location=largest.location,
        row_location=largest.row_location,
    )
