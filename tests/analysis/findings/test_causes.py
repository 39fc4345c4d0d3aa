"""The rules that read samples and listings. Library frames are planted below a line of the test's."""

from types import SimpleNamespace

import pytest
from support import SampledRig

from pipeinstr.model import evidence
from pipeinstr.model.roles import Role
from pipeinstr.model.stacks import Place, StackSamples, parts_key
from pipeinstr.model.tree import descend
from pipeinstr.report import Report

MS = 1_000_000
CLIENT = (Place("/lib/httpx/_client.py", "Client.__init__"), Place("/lib/ssl.py", "create_default_context"))
LOADER = "/lib/torch/utils/data/dataloader.py"
LOADER_START = (
    Place(LOADER, "_MultiProcessingDataLoaderIter.__init__"),
    Place("/lib/multiprocessing/process.py", "BaseProcess.start"),
)


def shares(run):
    return {finding["code"]: finding["share"] for finding in Report(run).findings}


def run_of(bm):
    return bm.report()._run


def with_frames(bm, frames):
    run = run_of(bm)
    for seen in (seen for gap in run.shards[0].whole_run.gaps for seen in gap.seen):
        seen.stack += frames
    return run


def loop_below(frames, before_each=(30,) * 10):
    bm = SampledRig()
    net = bm.op("net", 10, stage="inference")
    for ms in before_each:
        bm.work(ms)
        net()
    return with_frames(bm, frames)


@pytest.mark.parametrize(
    ("frames", "code"),
    [
        (CLIENT, "repeated-setup"),
        (CLIENT[1:], "repeated-setup"),
        ((Place("/lib/multiprocessing/pool.py", "Pool.__init__"),), "repeated-setup"),
        (LOADER_START, "repeated-setup"),
        ((Place("/lib/pandas/core/frame.py", "DataFrame.iterrows"),), "slow-call"),
        ((Place("/lib/copy.py", "deepcopy"),), "slow-call"),
    ],
)
def test_a_known_call_in_each_pass(frames, code):
    assert shares(loop_below(frames)) == {code: pytest.approx(0.75, abs=0.05)}


@pytest.mark.parametrize(
    "frames",
    [
        (Place("/lib/httpx/_client.py", "Client.send"),),
        (Place("/lib/concurrent/futures/process.py", "ProcessPoolExecutor.shutdown"),),
        (Place("/lib/other.py", "prepare"), Place("/lib/copy.py", "deepcopy")),
    ],
    ids=["a-request", "waits-for-its-jobs", "a-librarys-own-copy"],
)
def test_a_call_that_only_looks_like_one(frames):
    assert shares(loop_below(frames)) == {}


def test_a_client_that_the_first_pass_makes_is_made_once():
    assert "repeated-setup" not in shares(loop_below(CLIENT, (300, *[0] * 9)))


def test_a_client_that_a_late_pass_makes_is_made_once():
    bm = SampledRig()
    net = bm.op("net", 10, stage="inference")
    for number in range(10):
        if number == 5:
            bm.work(300)
        net()
    assert "repeated-setup" not in shares(with_frames(bm, CLIENT))


def test_the_verdict_repeats_the_remedy():
    report = Report(loop_below(CLIENT))
    assert report._overview.findings[0].remedy in report.verdict


def test_a_table_that_is_built_from_what_no_pass_changes():
    bm = SampledRig()
    net, words = bm.op("net", 10, stage="inference"), ["a"]

    def build_index(words):
        bm.work(30)
        return {}

    for _ in range(5):
        index = build_index(words)
        net(index)
    assert list(shares(run_of(bm))) == ["repeated-setup"]
    bm.reset()
    for word in "abcde":
        words.append(word)
        index = build_index(words)
        net(index)
    assert shares(run_of(bm)) == {}
    bm.reset()
    for word in "abcde":
        index = build_index(words)
        index[word] = net()
    assert shares(run_of(bm)) == {}


def growing(between, model=(5,) * 30):
    bm = SampledRig()
    net = bm.named("net", "inference")(lambda ms: bm.work(ms))
    for between_ms, model_ms in zip(between, model, strict=True):
        net(model_ms)
        bm.work(between_ms)
    return shares(run_of(bm))


def test_a_row_that_takes_steadily_longer():
    assert 0.5 < growing(range(30))["grows"] < 0.75


@pytest.mark.parametrize(
    ("between", "model"),
    [([10] * 30, [5] * 30), ([2] * 15 + [30] * 15, [5] * 30), (range(30), range(1, 31)), (range(30, 0, -1), [5] * 30)],
    ids=["steady", "one-jump", "sorted-inputs", "shrinks"],
)
def test_what_is_no_growth(between, model):
    assert "grows" not in growing(between, model)


def test_a_timed_step_that_takes_steadily_longer(bm):
    remember = bm.named("remember", "postprocessing")(lambda ms: bm.work(ms))
    net = bm.op("net", 5, stage="inference")
    predict = bm.named("predict")(lambda ms: (net(), remember(ms)))
    for ms in range(30):
        predict(ms)
    assert list(shares(run_of(bm))) == ["grows"]


def test_a_join_to_itself_needs_no_trend_unless_it_is_cut():
    bm = SampledRig()
    net, rows = bm.op("net", 10, stage="inference"), []
    np = SimpleNamespace(append=lambda rows, row: bm._sample(20, False) or rows)
    for _ in range(6):
        row = net()
        rows = np.append(rows, row)
    assert list(shares(run_of(bm))) == ["grows"]
    bm.reset()
    for _ in range(6):
        row = net()
        rows = np.append(rows, row)
        rows = rows[-3:]
    assert shares(run_of(bm)) == {}


def model_with(stack, items=4, ms=10, name="net"):
    """A model whose samples all have this stack."""
    bm = SampledRig()
    net = bm.op(name, ms, stage="inference", items=items)
    for _ in range(10):
        net()
    run = run_of(bm)
    [node] = run.tree("measured").children
    whole = run.shards[0].whole_run
    whole.inside, whole.parts = {}, {parts_key(name, node.location): [StackSamples(stack, 100, 100 * MS, 0.0)]}
    return shares(run)


FOREST = Place("/lib/sklearn/ensemble/_forest.py", "ForestClassifier.predict_proba")
LINEAR = Place("/lib/sklearn/linear_model/_base.py", "LinearModel.predict")
POLLING = Place("/lib/joblib/parallel.py", "Parallel._retrieve")
CHECKS = Place("/lib/sklearn/utils/validation.py", "check_array")
KERAS = (Place("/lib/keras/src/backend/jax/trainer.py", "Trainer.predict"), Place("/lib/threading.py", "Thread.start"))


@pytest.mark.parametrize(
    ("stack", "options", "is_found"),
    [
        ((FOREST, POLLING), {}, True),
        ((FOREST, POLLING), {"items": 5000}, False),
        ((FOREST, POLLING), {"ms": 100}, False),
        ((FOREST, CHECKS), {}, False),
        ((LINEAR, CHECKS), {}, True),
        ((LINEAR, Place("/lib/pandas/core/generic.py", "NDFrame.dtypes")), {}, True),
        ((LINEAR, Place("/lib/sklearn/utils/extmath.py", "safe_sparse_dot")), {}, False),
        (KERAS, {"name": "Sequential.predict"}, True),
        (KERAS, {"name": "Sequential.predict", "items": 500}, False),
        ((KERAS[0], Place("/lib/threading.py", "Condition.wait")), {"name": "Sequential.predict"}, False),
    ],
)
def test_overhead_around_a_model(stack, options, is_found):
    assert ("call-overhead" in model_with(stack, **options)) == is_found


def yours(function, text, is_call=False, loops=()):
    return Place("/app/net.py", function, 1, 5, is_yours=True, text=text, is_call=is_call, loops=loops)


IN_LOOP = ((4, 0, 0),)


@pytest.mark.parametrize(
    ("stack", "is_found"),
    [
        ((yours("Net.forward", "out[i] += x[i, j]", loops=IN_LOOP),), True),
        ((yours("Net.forward", "iou", True, IN_LOOP), yours("iou", "area = w * h")), True),
        ((yours("Net.forward", "x = x * gate + bias"),), False),
        ((yours("Net.forward", "h = x @ w", loops=IN_LOOP),), False),
        ((yours("Net.forward", "torch.tanh", True, IN_LOOP),), False),
        ((yours("Net.forward", "block", True, IN_LOOP), yours("Block.forward", "x = x + y")), False),
    ],
    ids=["loop", "helper", "operators", "product", "native", "layers"],
)
def test_your_python_in_a_model(stack, is_found):
    assert ("python-in-model" in model_with(stack)) == is_found


def with_evidence(bm, piece):
    predict = bm.op("predict", 0, bm.op("net", 100, stage="inference"))
    for _ in range(20):
        predict()
    run = run_of(bm)
    run.shards[0].evidence.append(piece)
    return run


@pytest.mark.parametrize(("waited_ms", "expected"), [(300, {}), (500, {"busy-machine": 0.25})])
def test_a_busy_machine(bm, waited_ms, expected):
    assert shares(with_evidence(bm, evidence.CoreWait(waited_ms * MS, 2000 * MS, operation="predict"))) == expected


@pytest.mark.parametrize(("longest_ms", "codes"), [(40, ["gc"]), (380, [])])
def test_a_single_pause_is_no_garbage_finding(bm, longest_ms, codes):
    piece = evidence.CollectorTime(400 * MS, longest_ms * MS, operation="predict")
    assert list(shares(with_evidence(bm, piece))) == codes


def test_collections_between_jobs_are_no_garbage_finding(bm):
    predict = bm.op("predict", 0, bm.op("net", 100, stage="inference"))
    for _ in range(10):
        predict()
        bm.work(12)
    run = run_of(bm)
    run.shards[0].evidence.append(evidence.CollectorTime(108 * MS, 12 * MS, operation="predict"))
    assert "gc" not in shares(run)


@pytest.mark.parametrize(("cpu", "is_next_step"), [("Intel(R) Xeon(R)", True), ("AMD EPYC", False)])
def test_denormals_are_the_next_step_only_where_they_are_slow(bm, cpu, is_next_step):
    run = with_evidence(bm, evidence.Denormals("Net", "torch", 250_000, operation="predict"))
    run.shards[0].process.cpu = cpu
    [finding] = Report(run)._overview.findings
    assert (finding.kind.code, finding.remedy.rstrip(".") in Report(run).verdict) == ("denormals", is_next_step)


@pytest.mark.parametrize(("later_ms", "expected"), [(1, {}), (100, {"reload": pytest.approx(1 / 3, abs=0.01)})])
def test_what_only_the_first_load_takes_is_no_reloading(later_ms, expected):
    bm = SampledRig()
    load, net = bm.named("load")(lambda ms: bm.clock.work(ms)), bm.op("net", 10, stage="inference")
    for ms in (2000, *[later_ms] * 9):
        load(ms)
        net()
    run = run_of(bm)
    for node in descend(list(run.shards[0].trees.values())):
        node.role = Role.LOADING if node.name == "load" else node.role
    run.shards[0].evidence.append(evidence.Loads("load", "a", 10))
    assert shares(run) == expected


@pytest.mark.parametrize(("tokens", "devices", "is_found"), [(12, [], True), (200, [], False), (200, ["GPU"], True)])
def test_long_texts_on_a_cpu_are_not_to_be_batched(tokens, devices, is_found):
    bm = SampledRig()
    net = bm.op("net", 2, stage="inference", items=1)
    for _ in range(20):
        net()
    run = run_of(bm)
    run.shards[0].process.devices = devices
    run.shards[0].evidence.append(evidence.Tokens("Net", tokens, tokens, 0, 1, operation="net"))
    assert ("batch-of-one" in shares(run)) == is_found


@pytest.mark.parametrize("has_service", [True, False])
def test_a_load_test_is_not_told_to_make_its_calls_side_by_side(has_service):
    bm = SampledRig()
    post, route = bm.op("POST host", 30), bm.op("POST /predict", 0, bm.op("net", 5, stage="inference"))
    for _ in range(5):
        post()
    for _ in range(5 if has_service else 0):
        route()
    run = run_of(bm)
    for node in descend(list(run.shards[0].trees.values())):
        node.role = {"POST host": Role.REMOTE, "POST /predict": Role.REQUEST}.get(node.name, node.role)
    assert ("remote-wait" in shares(run)) != has_service
