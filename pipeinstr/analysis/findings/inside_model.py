"""A model's call that is mostly something other than its computation: the library's Python, or the user's."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from pipeinstr.analysis.entries.pieces import last_name, short_name
from pipeinstr.analysis.findings.case import Case, short
from pipeinstr.analysis.findings.finding import Finding, FindingKind
from pipeinstr.analysis.findings.samples import RowSample, by_location, count_of, time_in
from pipeinstr.analysis.wording import percent
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.stacks import ENOUGH_SAMPLES, Place
from pipeinstr.model.tree import Node

CALL_OVERHEAD = FindingKind("call-overhead", slows_the_model="Most of its call is overhead.", likely_saves=0.5)
PYTHON_IN_MODEL = FindingKind("python-in-model", slows_the_model="It runs Python of yours.", likely_saves=0.7)
_POOL_OVERHEAD = replace(CALL_OVERHEAD, trial="threads", likely_saves=0.8)
_FRAME_OVERHEAD = replace(CALL_OVERHEAD, trial="plain-array")

_MOST, _A_QUARTER, _A_TENTH = 0.5, 0.25, 0.1
_MANY_CALLS = 8
_FEW_ROWS, _KERAS_BATCH = 200, 32
_POOL_CALL_NS = 60_000_000  # joblib polls every 10 ms, so a call that takes several times that has real work
_THREAD_CALL_NS = 2_000_000

# For a sample's frames in the library, of which a model's call keeps the first and the last few.
_IN_POOL = re.compile(r"/joblib/parallel\.py:\S*_retrieve$|/(threading|multiprocessing/\w+)\.py:", re.MULTILINE)
_STARTS_POOL = re.compile(r"/threading\.py:(Thread\.)?(start|join)$|/multiprocessing/pool\.py:", re.MULTILINE)
_IN_FRAMES = re.compile(r"/(pandas|narwhals)/|:\S*(pandas|dataframe|feature_names)\w*$", re.MULTILINE)
_IN_CHECKS = re.compile(
    r"/sklearn/(_config|utils/(validation|_param_validation|_array_api|_tags|_dataframe))\.py:|__sklearn_tags__"
    r"|/(warnings|_py_warnings|contextlib|inspect|typing)\.py:|<frozen abc>|/numpy/_?core/_ufunc_config\.py:"
    r"|/xgboost/(data|_data_utils|config|compat)\.py:"
)
_IN_ENSEMBLE = re.compile(r"\A.*/sklearn/ensemble/_(forest|bagging|iforest)\.py:")
_IN_KERAS_PREDICT = re.compile(r"\A.*/keras/\S*:(\S*\.)?(predict|error_handler)$", re.MULTILINE)
_IN_KERAS_LOOP = re.compile(
    r"/keras/src/(trainers|callbacks|utils/progbar)"
    r"|/tensorflow/python/(data/|ops/gen_\w*dataset_ops)|/torch/utils/data/"
)
_COMPILES = re.compile(r"/jax/_src/(compiler\.py|interpreters/)|/tensorflow/python/autograph/")
# Calls that do too little each to be anything but the cost of a loop in Python.
_SMALL_CALL = re.compile(r"math\.\w+|.*\.(item|tolist|append|extend|get|pop|split|join|lower|strip|index|count)")
_BUILT_IN = re.compile(r"sorted|sum|min|max|any|all|list|set|dict|float|int|len|abs|round|range|zip|enumerate")
_ON_TENSORS = re.compile(r" @ |\b(torch|F|np|jnp|tf)\.|\bself\.\w+\(")


def call_overhead(case: Case) -> Iterator[Finding]:
    for node, samples in _models_with_samples(case):
        if node.calls < _MANY_CALLS or node in case.pipeline.sampled:
            continue
        steady_ns = time_in(samples)
        # The first call's time has been taken from all its stacks alike, and this is where it went.
        samples = [sample for sample in samples if not _COMPILES.search(sample.library_frames)]
        library = [sample for sample in samples if sample.your_place is None]
        for find in (_pool, _keras_predict, _input_checks):
            found = find(node, library)
            if found is None:
                continue
            kind, its, part, remedy = found
            overhead = time_in(its) / (time_in(samples) or 1)
            share = case.share(overhead * steady_ns)
            if overhead > _MOST and share >= _A_TENTH:
                root = its[0].root
                seen = (
                    f"{node.name}{case.where(root)} spends {percent(overhead)} of each call {part}: {case.size(share)}."
                )
                finding = case.finding(kind, root, share, seen, remedy)
                yield replace(finding, location=its[0].row_location)
                break


def python_in_model(case: Case) -> Iterator[Finding]:
    by_root: dict[Node, list[RowSample]] = {}
    for node, samples in _models_with_samples(case):
        if node not in case.pipeline.sampled:
            by_root.setdefault(samples[0].root, []).extend(samples)
    for root, samples in by_root.items():
        its = [sample for sample in samples if _is_your_python(sample)]
        part = time_in(its) / time_in(samples)
        if part < _A_QUARTER or count_of(its) < ENOUGH_SAMPLES:
            continue
        largest = by_location(its)[0][0]
        functions = [place for place in largest.piece.stack if place.is_yours and "<" not in short_name(place)]
        function = f" in {short_name(functions[-1])}" if functions else ""
        share = case.share(time_in(its))
        seen = (
            f"Your own Python takes {percent(part)} of {largest.node.name}, most{function} at "
            f"{short(largest.location)}: {case.size(share)}."
        )
        remedy = "Replace that with operations on whole tensors or arrays, or do it once outside the model."
        yield Finding(
            PYTHON_IN_MODEL, subject=root.name, seen=seen, remedy=remedy, share=share, location=largest.location
        )


RULES = (call_overhead, python_in_model)

# Its kind, its samples, what the call is doing there, and the remedy.
_Overhead = tuple[FindingKind, list[RowSample], str, str]


def _pool(node: Node, samples: list[RowSample]) -> _Overhead | None:
    """With many rows, the wait for the pool is the work."""
    if (
        not any("/sklearn/" in sample.library_frames for sample in samples)
        or not 0 < node.items <= _FEW_ROWS * node.calls
    ):
        return None
    in_pool = _matching(_IN_POOL, samples)
    if not _is_for_the_threads(node, in_pool, _POOL_CALL_NS):
        return None
    part = f"starting and waiting for joblib's workers, for {node.items / node.calls:,.0f} rows"
    return _POOL_OVERHEAD, in_pool, part, "Set its n_jobs to 1 for inputs this small."


def _keras_predict(node: Node, samples: list[RowSample]) -> _Overhead | None:
    if not node.name.endswith(".predict") or not 0 < node.items <= _KERAS_BATCH * node.calls:
        return None
    samples = _matching(_IN_KERAS_PREDICT, samples)
    its = _matching(_IN_KERAS_LOOP, samples)
    # On JAX it starts a thread, and waits for the result there, which for a large model is the work.
    on_thread = [sample for sample in _matching(_IN_POOL, samples) if sample not in its]
    if _is_for_the_threads(node, on_thread, _THREAD_CALL_NS):
        its += on_thread
    part = "on a data pipeline and callbacks for one batch"
    return CALL_OVERHEAD, its, part, "Call predict_on_batch(x) instead, which runs the model directly."


def _input_checks(node: Node, samples: list[RowSample]) -> _Overhead | None:
    """A forest checks again for each tree, which no setting avoids."""
    if _matching(_IN_ENSEMBLE, samples):
        return None
    in_frames = _matching(_IN_FRAMES, samples)
    its = [sample for sample in samples if _IN_FRAMES.search(sample.library_frames) or _is_checking(sample)]
    if not any(re.search(r"/(sklearn|xgboost|lightgbm|catboost)/", sample.library_frames) for sample in its):
        return None
    if time_in(_matching(re.compile("/pandas/"), in_frames)) >= _A_QUARTER * time_in(its):
        remedy = "If its columns are all numbers, pass to_numpy() of them, in the order of training."
        return _FRAME_OVERHEAD, its, "checking and converting a DataFrame", remedy
    if node.items > _FEW_ROWS * node.calls:
        return None
    remedy = "Go round those checks: export it to ONNX, or pass more rows at once if they are at hand."
    if any("/sklearn/linear_model/" in sample.library_frames for sample in samples):
        remedy = "Go round those checks: compute its scores yourself, as X @ model.coef_.T + model.intercept_."
    return CALL_OVERHEAD, its, "checking its input", remedy


def _is_for_the_threads(node: Node, waits: list[RowSample], short_ns: int) -> bool:
    """Rather than for their work: the call is short, or starting and joining them is a fair part of it."""
    is_short = (node.durations.percentile(50) or 0) <= short_ns
    return is_short or time_in(_matching(_STARTS_POOL, waits)) >= _A_TENTH * time_in(waits)


def _is_checking(sample: RowSample) -> bool:
    return bool(_IN_CHECKS.search(sample.library_frames))


def _matching(pattern: re.Pattern[str], samples: list[RowSample]) -> list[RowSample]:
    return [sample for sample in samples if pattern.search(sample.library_frames)]


def _models_with_samples(case: Case) -> Iterator[tuple[Node, list[RowSample]]]:
    by_node: dict[Node, list[RowSample]] = {}
    for sample in case.samples:
        if case.pipeline.staging.stages.get(sample.node) == INFERENCE:
            by_node.setdefault(sample.node, []).append(sample)
    for node, samples in by_node.items():
        if count_of(samples) >= ENOUGH_SAMPLES and time_in(samples):
            yield node, samples


def _is_your_python(sample: RowSample) -> bool:
    """An operator on tensors has no frame, and looks like Python. So only work that is done in a loop counts."""
    stack = sample.piece.stack
    innermost = stack[-1]
    if not innermost.is_yours or (sample.piece.waiting or 0) >= _MOST:
        return False
    if innermost.is_call:
        if innermost.text in ("sorted", "list", "set", "dict"):
            return True
        if not (_SMALL_CALL.fullmatch(innermost.text) or _BUILT_IN.fullmatch(innermost.text)):
            return False
    elif _ON_TENSORS.search(innermost.text):
        return False
    return any(_is_in_a_loop(place) for place in _in_innermost_layer(stack))


def _in_innermost_layer(stack: tuple[Place, ...]) -> tuple[Place, ...]:
    """A loop over the layers says nothing of what a layer does."""
    layers = [at for at, place in enumerate(stack) if last_name(place.function) in ("forward", "call", "__call__")]
    return stack[max(layers, default=0) :]


def _is_in_a_loop(place: Place) -> bool:
    is_comprehension = last_name(place.function) in ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
    return place.is_yours and (bool(place.loops) or is_comprehension)
