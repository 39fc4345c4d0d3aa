"""How sightings combine: in one process, across processes, and through a file."""

import json
import typing

import pytest

from pipeinstr.model import runfile
from pipeinstr.model.evidence import KINDS, Gradients, Loads, Recompiles, Threads
from pipeinstr.model.run import Run, Shard, sum_shards
from pipeinstr.record.evidence_log import EvidenceLog


def summed(*pieces):
    return sum_shards("ended", [Shard(str(number), evidence=[piece]) for number, piece in enumerate(pieces)]).evidence


def test_counts_add_up_across_processes():
    assert summed(*[Recompiles(3, operation="net")] * 4) == [Recompiles(12, operation="net")]
    [loads] = summed(*[Loads("load", "a", 6)] * 2)
    assert (loads.count, loads.reloads) == (12, 10)


def test_one_load_in_each_process_is_no_reload():
    [loads] = summed(*[Loads("load", "a")] * 8)
    assert (loads.count, loads.reloads) == (8, 0)


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_the_processes_does_not_matter(order):
    assert summed(*[Gradients("Net"), Gradients("Net", is_gone=True)][::order]) == [Gradients("Net")]
    assert summed(*[Threads("torch", 8), Threads("torch", 2)][::order]) == [Threads("torch", 8)]


def test_what_is_loaded_again_and_again_is_kept_among_thousands_that_are_loaded_once():
    log = EvidenceLog()
    for number in range(3000):
        log.add(Loads("load", f"input {number}"))
        if number >= 1000 and number % 10 == 0:
            log.add(Loads("load", "the model"))
    assert [piece for piece in log.pieces() if piece.reloads] == [Loads("load", "the model", 200)]
    assert len(log.pieces()) <= 200


@pytest.mark.parametrize("epochs", [2, 3])
def test_what_is_loaded_again_and_again_is_kept_after_hundreds_that_were_repeated(epochs):
    log = EvidenceLog()
    for number in [*range(200)] * epochs:
        log.add(Loads("load", f"input {number}"))
    for number in range(200, 700):
        log.add(Loads("load", f"input {number}"))
        log.add(Loads("load", "the model"))
    assert Loads("load", "the model", 500) in log.pieces()
    assert len(log.pieces()) <= 200


def read(*rows):
    return runfile.from_document({"pipeinstr_format": 2, "shards": [{"evidence": list(rows)}]}, "a test")


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_saved_as_it_was_read(kind):
    used = {"subject": "a", "detail": "b", "amount": 1, "again": 1}
    used |= dict.fromkeys(("longest", "watched", "real", "past_the_longest", "texts", "has_tf32"), 1)
    row = {"kind": kind, "operation": "net", "subject": "", "detail": "", "amount": 0, "site": 2}
    row |= {key: used[key] for key in KINDS[kind].saved_as.values()}
    assert json.loads(runfile.dumps(read(row)))["shards"][0]["evidence"] == [row]


@pytest.mark.parametrize("kind", KINDS)
def test_no_kind_has_a_bare_class_var_which_python_3_10_cannot_evaluate(kind):
    assert typing.ClassVar not in typing.get_type_hints(KINDS[kind]).values()


def test_a_kind_from_a_later_release_is_ignored():
    assert read({"kind": "new", "amount": [1]}) == Run(shards=[Shard()])


def test_evidence_that_was_saved_without_a_site_goes_to_the_busiest():
    trees = {f"measured@{site}": [{"depth": 1, "name": "net", "calls": calls}] for site, calls in enumerate([1, 9, 3])}
    shard = {"trees": trees, "evidence": [{"kind": "gc ns", "operation": "net", "amount": 5}]}
    [piece] = runfile.from_document({"pipeinstr_format": 2, "shards": [shard]}, "a test").shards[0].evidence
    assert piece.site == 1
