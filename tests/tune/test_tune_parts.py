"""The interval of a gain, the comparison of outputs, and what of the source may appear in a change."""

import ast
import random

import numpy as np
import pytest

from pipeinstr.model.frames import Frame
from pipeinstr.model.trials import IDENTICAL, NO_GAIN, Trial
from pipeinstr.tune.call_source import read_call
from pipeinstr.tune.change import Change
from pipeinstr.tune.copies import CannotCopy, Copier
from pipeinstr.tune.inputs import Inputs
from pipeinstr.tune.keeper import ESTIMATOR, KeptCall
from pipeinstr.tune.outputs import Comparison, Output, leaves_of
from pipeinstr.tune.remedies import REMEDIES
from pipeinstr.tune.timing import gain_of
from pipeinstr.tune.trying import _may_join


@pytest.mark.parametrize(("true_gain", "status"), [(2, "faster"), (1, "no gain"), (0.5, "slower")])
def test_the_interval_holds_the_true_gain_whatever_the_drift(true_gain, status):
    chance = random.Random(0)

    def pair():
        drift = chance.uniform(1, 3)
        return drift * chance.lognormvariate(0, 0.1), drift * chance.lognormvariate(0, 0.1) / true_gain

    gains = [gain_of([pair() for _ in range(6)]) for _ in range(300)]
    assert sum(gain.low <= true_gain <= gain.high for gain in gains) >= 0.92 * 300
    assert sum(gain.status == status for gain in gains) >= 0.97 * 300


@pytest.mark.parametrize("was_busy", [False, True])
def test_threads_that_gained_nothing_join_a_set_only_on_a_quiet_machine(was_busy):
    trial = Trial("threads", status=NO_GAIN, outputs=IDENTICAL, was_machine_busy=was_busy)
    assert _may_join(trial, REMEDIES["threads"], [(REMEDIES["batch"], None)]) != was_busy


def compared(before, after, masks=(None, None)):
    comparison = Comparison()
    comparison.add(Output(list(leaves_of(before)), masks[0]), Output(list(leaves_of(after)), masks[1]))
    return comparison


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (np.array([[1.0, 2.0]]), np.array([[1.0, 2.0]]), "identical"),
        (np.array([[1.0, 2.0]]), np.array([[1.0001, 2.0]]), "close"),
        (np.array([[1.0, 2.0]]), np.array([[1.001, 2.0]]), "different"),
        (np.array([[1.0, 1.00001]]), np.array([[1.00001, 1.0]]), "different"),  # the top class
        ({"embedding": np.array([[1.0, 1.00001]])}, {"embedding": np.array([[1.00001, 1.0]])}, "close"),
        ({"box": [900.0], "score": 0.01}, {"box": [900.0], "score": 0.02}, "different"),  # each has its own scale
        ([{"label": "a"}], {"label": "a"}, "identical"),
        ({"label": "a"}, {"label": "b"}, "different"),
        (np.array([1.0, 2.0]), np.array([1.0, np.nan]), "different"),
        (np.array([-np.inf, np.nan]), np.array([-np.inf, np.nan]), "identical"),
        (np.zeros(2), np.zeros(3), "different"),
        ([1], [1, 2], "different"),
        (object(), object(), "unknown"),
        (None, None, "unknown"),
    ],
)
def test_outputs(before, after, verdict):
    assert compared(before, after).verdict == verdict


def test_outputs_for_each_token_are_compared_without_their_padding():
    masks = np.array([[0, 1, 1]]), np.array([[1, 1]])
    assert compared(np.array([[[9.0], [1], [2]]]), np.array([[[1.0], [2]]]), masks).verdict == "identical"
    assert compared(np.array([[[1.0], [2], [9]]]), np.array([[[1.0], [2]]]), masks).verdict == "different"


def test_a_copy_shares_nothing_and_runs_none_of_the_programs_code():
    class Theirs:
        def __deepcopy__(self, memo):
            raise AssertionError

    original = {"rows": [np.zeros(2)]}
    Copier().copy(original)["rows"][0][0] = 1
    assert original["rows"][0][0] == 0
    with pytest.raises(CannotCopy, match="hold a Theirs"):
        Copier().copy([Theirs()])
    with pytest.raises(CannotCopy, match="too large"):
        Copier(1000).copy(np.zeros(1000))


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("label = model.predict(row['text'])[0]", "label = model.predict(row['text'], fast=True)[0]"),
        ("label = model.predict(['secret'])", "label = model.predict(..., fast=True)"),
        ("model.predict([[5.1, -3.5]])", "model.predict([...], fast=True)"),
        ("model.predict(f'secret {name}', topic='secret')", "model.predict(..., topic=..., fast=True)"),
        ("model.predict({'age': 51})", "model.predict({'age': ...}, fast=True)"),
        ("model.predict(encode(age=51))", "model.predict(encode(age=...), fast=True)"),
        ("model.predict(row, top_k=2)", "model.predict(row, top_k=2, fast=True)"),
        ("print('secret', self.model.predict(row))", "outputs = self.model.predict(row, fast=True)"),
        ("labels = [model.predict(row) for row in rows]", "outputs = model.predict(row, fast=True)"),
    ],
)
def test_a_change_is_in_the_users_names_and_shows_no_literal_input(tmp_path, line, written):
    change = Change(source_of(tmp_path, line)).with_keywords(fast="True")
    assert change.text().splitlines()[:2] == ["# At predict.py:1:", written]


@pytest.mark.parametrize(
    ("line", "changes"),
    [
        ("for row in rows: labels += model.predict(row); seen.update(row)", False),
        ("for self.row in rows: self.model.predict(self.row)", False),
        ("for model in models: model.predict(row)", True),
        ("[models[name].predict(row) for name in names]", True),
        ("for row, label in rows: model.predict(row); model.partial_fit(row, label)", True),
        ("for row in rows: self.model.predict(row); self.model = refit()", True),
    ],
)
def test_a_loop_that_changes_its_model_is_noticed(tmp_path, line, changes):
    assert source_of(tmp_path, line).loop_changes_model == changes


def test_an_input_that_the_loop_builds_up_is_not_gathered_from_its_header(tmp_path):
    loop = source_of(tmp_path, "for row in rows: window.append(row); model.predict([window])").loop
    assert loop.gives("row[None]")
    assert not loop.gives("[window]")


def source_of(tmp_path, line):
    (tmp_path / "predict.py").write_text(line)
    calls = [node for node in ast.walk(ast.parse(line)) if isinstance(node, ast.Call)]
    call = next(node for node in calls if getattr(node.func, "attr", "") == "predict")
    caller = Frame(str(tmp_path / "predict.py"), "<module>", 1, 1, 1, call.col_offset, call.end_col_offset)
    return read_call(KeptCall("predict", caller, True, ESTIMATOR, "predict"), Inputs((), {}), began_ns=2**62)
