"""Whole runs under INFER_BENCHMARK_TUNE, on a fake clock."""

import json

import pytest
from support import FAKE_TIME, run_python
from tune_programs import NET, TRIALS_ON_FAKE_TIME, by_code

import pipeinstr
from pipeinstr.cli import main
from pipeinstr.config import read_config

pytestmark = [pytest.mark.warm("torch"), pytest.mark.slow]
pytest.importorskip("torch")

LOOP = """
for row in rows:
    work(5)
    print(net(row).argmax().item())
"""
ADD_REMEDY = """
import os, signal
from pipeinstr.tune.remedy import Remedy
def add(code, apply, **options):
    remedies.REMEDIES[code] = Remedy(code, lambda replay: [None], apply, **options)
"""


@pytest.fixture
def tune(script, tmp_path):
    def run(*parts, code=0, **variables):
        switch_on = "import os; os.environ.update(INFER_BENCHMARK='auto', INFER_BENCHMARK_TUNE='1')"
        parts = switch_on, FAKE_TIME, TRIALS_ON_FAKE_TIME, *parts
        done = script(*parts, code=code, INFER_BENCHMARK_OUTPUT_DIR="out", **variables)
        report = pipeinstr.load(tmp_path / "out")
        report.stdout, report.stderr = done.stdout, done.stderr
        return report

    return run


def test_gains_are_measured_alone_and_together_and_shown_everywhere(tune, tmp_path, capsys):
    report = tune(NET, "only('batch', 'inference-mode')", LOOP)
    trials = by_code(report)
    assert trials["inference-mode"]["gain"] == pytest.approx(2)
    assert trials["inference-mode"]["outputs"] == "identical"
    assert trials["batch"]["gain"] == pytest.approx(16 * 10 / 40)
    combined = trials["combined"]
    assert (combined["status"], combined["parts"]) == ("faster", ["batch", "inference-mode"])
    assert combined["gain"] == pytest.approx(8)
    assert combined["overall"] == pytest.approx(25 / (5 + 20 / 8), rel=0.05)
    assert combined["change"].splitlines()[-4:-1] == [
        "for batch_start in range(0, len(all_inputs), 16):",
        "    with torch.no_grad():",
        "        outputs = net(torch.cat(all_inputs[batch_start : batch_start + 16]))",
    ]
    assert f"Best without changing results: at least {combined['overall']:.1f}x for the loop" in report.verdict
    assert "Tried on 16 real calls of Net (program.py:" in report.stderr
    assert report.operations()[0]["calls"] == 16  # the replays are not among them

    for format in ("text", "markdown", "html"):
        assert main(["report", str(tmp_path / "out"), "--format", format]) == 0
        assert "        outputs = net(torch.cat(all_inputs[batch_start : batch_start + 16]))" in capsys.readouterr().out
    main(["report", str(tmp_path / "out"), "--format", "json"])
    assert json.loads(capsys.readouterr().out)["trials"] == report.trials


def test_the_program_is_left_as_it_was(tune, script, tmp_path):
    program = """
    import atexit, random
    log = open("log.txt", "w", buffering=1)
    class Noisy(Net):
        def forward(self, x):
            print("called", flush=True)
            log.write("called\\n")
            return super().forward(x.mul_(2))
    noisy = Noisy()
    random.seed(1)
    atexit.register(print, "at exit")
    for row in rows * 5:
        print(noisy(row.clone()).sum().item(), random.random(), torch.rand(1).item())
    raise SystemExit(3)
    """
    plain = script("def work(ms): pass", NET, program, code=3)
    report = tune(NET, "only('batch', 'inference-mode')", program, code=3)
    assert report.stdout == plain.stdout
    assert (tmp_path / "log.txt").read_text() == "called\n" * 80
    assert by_code(report)["combined"]["outputs"] in ("identical", "close")  # though it changes its input
    assert not (tmp_path / "out" / ".live").exists()


def test_a_remedy_that_raises_crashes_or_hangs_costs_only_its_own_trial(tune, tmp_path):
    faults = """
    from pipeinstr.tune import session
    session._LIMIT_SHARE, session._LIMIT_PASSES = 0.002, 0
    only()
    def quote_an_input(variant, _):
        raise ValueError("SECRET")
    add("hangs", lambda *_: signal.pause())
    add("raises", quote_an_input, is_slow_to_set_up=True)
    add("crashes", lambda *_: os.abort(), is_slow_to_set_up=True)
    add("works", remedies.inference_mode.apply, is_slow_to_set_up=True)
    """
    report = tune(NET, ADD_REMEDY, faults, LOOP)
    trials = by_code(report)
    assert [trial["status"] for trial in trials.values()] == ["failed"] * 3 + ["faster"] * 2
    assert "had not finished" in trials["hangs"]["reason"]
    assert "ValueError" in trials["raises"]["reason"]
    assert "crashed" in trials["crashes"]["reason"]
    assert "SECRET" not in report.stderr + (tmp_path / "out" / "run.json").read_text()


def test_a_far_slower_remedy_is_called_only_a_few_times(tune):
    slow = """
    only()
    turns = iter(range(5))
    add("slow", lambda variant, _: variant.but("slow", run=lambda inputs: work(2000 + next(turns))))
    """
    assert by_code(tune(NET, ADD_REMEDY, slow, LOOP))["slow"]["status"] == "slower"


def test_ctrl_c_keeps_what_was_measured_and_the_exit_code(tune):
    interrupt = """
    only("inference-mode")
    add("interrupted", lambda *_: (os.kill(os.getppid(), signal.SIGINT), signal.pause()))
    add("never begun", None)
    """
    trials = by_code(tune(NET, ADD_REMEDY, interrupt, LOOP))
    assert trials["combined"]["parts"] == ["inference-mode"]
    assert trials["interrupted"]["reason"] == trials["never begun"]["reason"] == "tune was interrupted"


def test_the_budget_names_what_it_left_out(tune):
    report = tune(NET, "only('batch', 'inference-mode')", LOOP, INFER_BENCHMARK_TUNE_BUDGET="0.01")
    assert [(trial["status"], "budget" in trial["reason"]) for trial in report.trials] == [("skipped", True)] * 2
    assert "already tuned" not in report.stderr


def test_a_remedy_that_changes_the_outputs_is_never_recommended(tune):
    batch_size_as_label = """
    only("batch", "inference-mode")
    add("rounds", remedies.inference_mode.apply, loses_precision=True)
    net.register_forward_hook(lambda module, inputs, output: torch.full((len(output),), len(output)))
    """
    report = tune(NET, ADD_REMEDY, batch_size_as_label, LOOP)
    trials = by_code(report)
    assert (trials["batch"]["status"], trials["batch"]["outputs"]) == ("faster", "different")
    assert trials["combined"]["parts"] == ["inference-mode"]
    assert (trials["rounds"]["status"], trials["rounds"]["outputs"]) == ("faster", "unknown")
    assert "outputs differ" in report.stderr


@pytest.mark.parametrize(
    ("loop", "reason"),
    [
        ("x = rows[0]\nfor _ in range(16):\n    x = net(x)", "depends on the one before"),
        ("while rows:\n    net(rows.pop())", "at hand"),
        (
            "net.register_forward_hook(lambda m, x, y: y + m.linear.bias.add_(1))\nfor row in rows:\n    net(row)",
            "keeps state",
        ),
    ],
    ids=["feeds back", "while", "state"],
)
def test_batches_are_not_offered(tune, loop, reason):
    (trial,) = tune(NET, "only('batch'); torch.set_grad_enabled(False)", loop).trials
    assert trial["status"] == "skipped"
    assert reason in trial["reason"]


def test_a_model_that_samples_has_unknown_outputs(tune):
    noise = "only('batch'); net.register_forward_hook(lambda module, inputs, output: output + torch.rand(1))"
    report = tune(NET, noise, LOOP)
    assert [(trial["code"], trial["status"], trial["outputs"]) for trial in report.trials] == [
        ("batch", "faster", "unknown")
    ]
    assert "already tuned" not in report.verdict


@pytest.mark.parametrize(
    "write",
    [
        "open('last', 'w').write('1')",
        "torch.save(1, 'last')",
        "subprocess.run('echo 1 > last', shell=True)",
        "os.replace(tempfile.mkstemp()[1], 'last')",
    ],
)
def test_a_call_that_writes_a_file_is_not_replayed(tune, tmp_path, write):
    program = f"""
    import subprocess, tempfile
    only("batch")
    def write(*_):
        {write}
    net.register_forward_hook(write)
    for row in rows[:4]:
        net(row)
    os.utime("last", (0, 0))
    """
    (trial,) = tune(NET, program).trials
    assert "writes files" in trial["reason"]
    assert (tmp_path / "last").stat().st_mtime == 0


def test_a_call_that_seldom_writes_a_file_is_stopped_too(tune, tmp_path):
    hook = """
    only("inference-mode")
    net.register_forward_hook(lambda *_: None if torch.is_grad_enabled() else open("calls.txt", "a").close())
    """
    assert "PermissionError" in tune(NET, hook, LOOP).trials[0]["reason"]
    assert not (tmp_path / "calls.txt").exists()


@pytest.mark.parametrize(("remedy", "outcome"), [("nothing", "no gain"), ("combined", "skipped")])
def test_a_tuned_program_is_told_so(tune, remedy, outcome):
    program = f"""
    only("batch", "inference-mode", "channels-last", "float32")
    if {remedy == "nothing"}:
        add("nothing", lambda variant, _: variant.but("nothing"))
    with torch.inference_mode():
        for batch in torch.randn(8, 32, 4):
            net(batch)
    """
    report = tune(NET, ADD_REMEDY, program)
    assert [(trial["code"], trial["status"]) for trial in report.trials] == [(remedy, outcome)]
    assert "already tuned" in report.verdict


def test_the_number_of_threads_that_won_is_named(tune):
    program = """
    only("threads")
    torch.set_num_threads(64)
    net.register_forward_hook(lambda *_: work(20 * (torch.get_num_threads() > 1)))
    for row in rows:
        net(row)
    """
    combined = by_code(tune(NET, program))["combined"]
    assert combined["gain"] == pytest.approx(2)
    assert combined["change"].endswith("torch.set_num_threads(1)")


def test_a_trial_can_use_openmp_threads_and_operators_that_are_defined_in_python(tune):
    program = """
    only("inference-mode")
    torch.set_num_threads(2)
    net.register_forward_hook(lambda *_: torch.ones(200_000).exp_().sum() and None)
    library = torch.library.Library("theirs", "DEF")
    library.define("double(Tensor x) -> Tensor")
    library.impl("double", lambda x: 2 * x, "CompositeImplicitAutograd")
    net.register_forward_hook(lambda module, inputs, output: torch.ops.theirs.double(output))
    """
    assert by_code(tune(NET, program, "for row in rows[:4]: net(row)"))["inference-mode"]["status"] == "faster"


def test_the_copies_are_bounded_and_their_time_is_not_the_programs(tune):
    program = """
    from pipeinstr.tune import copies, keeper
    only()
    keeper.MAX_BYTES = 100_000
    make_room = copies.Copier._make_room
    copies.Copier._make_room = lambda *arguments: (work(1), make_room(*arguments))
    for row in torch.randn(200, 500, 4):
        net(row)
    (kept,) = benchmark._recorder.keeper._kept.values()
    print(sum(inputs.size for inputs in kept.inputs), max(inputs.number for inputs in kept.inputs))
    """
    report = tune(NET, program)
    size, latest = map(int, report.stdout.split())
    assert size <= 100_000
    assert latest > 50
    assert report.wall()["work"] == 200 * 2 * 1008


def test_without_tune_it_is_the_next_step_and_is_not_imported(auto):
    check = "import sys; assert not any(name.startswith('pipeinstr.tune') for name in sys.modules)"
    report = auto(NET, LOOP, check, fake_time=True, compare=False)
    assert "pipeinstr tune" in report.verdict
    assert report.trials == []


def test_the_command_keeps_the_exit_code_and_says_when_there_is_no_model(tmp_path):
    (tmp_path / "plain.py").write_text("import os; print(os.environ['INFER_BENCHMARK_TUNE_BUDGET']); exit(4)")
    done = run_python("-m", "pipeinstr", "tune", "--budget", "7.5", "plain.py", cwd=tmp_path, code=4)
    assert float(done.stdout) == 7.5
    assert "tune found no call to replay" in done.stderr


@pytest.mark.parametrize("budget", ["0", "-1", "soon", "inf", "1.2.3"])
def test_a_bad_budget_is_a_mistake(budget):
    config, (mistake,) = read_config({"INFER_BENCHMARK_TUNE_BUDGET": budget})
    assert config.tune_budget == 120
    assert "seconds" in mistake
