"""`%%pipeinstr` and `collect` in a real kernel, and in the terminal's IPython."""

import ast
import re
import subprocess
import sys

import pytest
from jupyter_kernel import started_kernel
from support import ROOT, clean_environment

import pipeinstr

pytestmark = [pytest.mark.slow, pytest.mark.subprocess]

STEPS = """
import asyncio, os, time
from pipeinstr import benchmark

@benchmark.timeit_with_options(stage="inference")
def model(x):
    return x + 1

def prepare():
    time.sleep(0.005)

def calls():
    return {row["path"]: row["calls"] for row in benchmark.report().operations()}
"""
LOOP = "%%pipeinstr\nfor i in range({}):\n    prepare()\n    y = model(i)\n"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kernel")
    with started_kernel(folder) as kernel:
        assert kernel.run("%load_ext pipeinstr").printed == ""
        kernel.run(STEPS)
        yield kernel
        kernel.run(LOOP.format(2))
    assert "Data" not in (terminal := (folder / "terminal.txt").read_text())
    assert "pipeinstr" not in terminal


def test_each_run_of_a_cell_has_its_own_figures_and_name(kernel):
    for _ in range(2):
        cell = kernel.run(LOOP.format(20) + "y")
        assert (cell.status, cell.value) == ("ok", "20")
        assert f"Loop at In[{cell.count}]:2: Iters 20," in cell.printed
        rows = kernel.value("[(row['name'], row['location']) for row in benchmark.report().breakdown()]")
        assert ("prepare", f"In[{cell.count}]:3") in rows
    assert kernel.value("y") == 20


def test_nothing_is_recorded_or_sampled_outside(kernel):
    kernel.run(LOOP.format(3))
    state = "calls(), benchmark.report().wall(), len(os.listdir('/proc/self/task'))"
    before = kernel.value(state)
    assert kernel.run("for i in range(5): prepare(); model(i)").printed == ""
    assert kernel.value(state) == before
    assert before[0] == {"model": 3}
    assert kernel.value("%%pipeinstr\nlen(os.listdir('/proc/self/task'))") == before[2] + 1  # the sampler's


def test_top_level_await(kernel):
    cell = kernel.run(LOOP.format(20) + "    await asyncio.sleep(0.005)\nawait asyncio.sleep(0, 'last')")
    assert cell.value == "'last'"
    assert "Iters 20," in cell.printed
    assert "await asyncio.sleep (sampled)" in cell.printed


def test_an_exception_shows_as_usual(kernel):
    cell = kernel.run(LOOP.format(4) + "1 / 0")
    assert cell.status == "error"
    assert re.findall(r"Cell In\[(\d+)\], line (\d+)", cell.traceback) == [(str(cell.count), "5")]
    assert "Iters 4," in cell.printed
    assert kernel.value("'showtraceback' in vars(get_ipython())") is False


@pytest.mark.parametrize("wait", ["time.sleep(0.01)", "await asyncio.sleep(0.01)"])
def test_an_interrupt_still_gives_the_report(kernel, wait):
    cell = kernel.run(LOOP.format(4) + f"print('now', flush=True)\nwhile True: {wait}", interrupt_at="now")
    assert cell.status == "error"
    assert "Iters 4," in cell.printed


def test_a_function_that_is_decorated_in_the_cell(kernel):
    cell = kernel.run("%%pipeinstr\n@benchmark.timeit\ndef step():\n    model(1)\nstep();")
    assert (cell.value, kernel.value("calls()")) == (None, {"step": 1, "step > model": 1})


@pytest.mark.parametrize(
    "code",
    [
        "%%time\n%%pipeinstr\nmodel(1); model(2)",
        "%%pipeinstr\n  model(1)\n  model(2)",
        "%%pipeinstr\n%%capture\nmodel(1); model(2)",
        "\n%%pipeinstr  # twice\n%time model(1)\nget_ipython().run_cell('1')\nmodel(2)",
        "get_ipython().run_cell_magic('pipeinstr', '', 'model(1); model(2)')",
    ],
)
def test_with_other_magics(kernel, code):
    kernel.run("%%pipeinstr\npass")
    assert kernel.run(code).printed.count("Summary Data") == 1
    assert kernel.value("calls()") == {"model": 2}


def test_mistakes(kernel):
    assert "takes no arguments, not '--full'" in kernel.run("%%pipeinstr --full\nmodel(1)").printed
    assert "the cell ran no model" in kernel.run("%%pipeinstr\npass").printed
    cell = kernel.run("%%pipeinstr\nmodel(1 1)")
    assert (cell.printed, "SyntaxError" in cell.traceback) == ("", True)


def test_more_cells_than_a_run_has_room_for_places(kernel):
    kernel.run("%%pipeinstr\n" + "model(1)\n" * 101)
    assert "Loop at" in kernel.run(LOOP.format(3)).printed


def test_naming_a_line_copies_no_tree_that_a_traceback_has_left(kernel):
    kernel.run(
        "import ast\nclass Tree:\n    def __deepcopy__(self, memo): copied.append(self)\n"
        "copied = []\nast.parse('x').body[0].value.ctx.parent = Tree()"
    )
    assert "prepare (sampled)" in kernel.run(LOOP.format(20)).printed
    assert kernel.value("copied") == []


def test_a_forked_worker_counts_in_its_cell_only(kernel):
    kernel.run("import multiprocessing\ndef work(x):\n    return model(x)")
    kernel.run("%%pipeinstr\npool = multiprocessing.get_context('fork').Pool(1)\npool.map(work, range(6))")
    assert kernel.value("calls()") == {"model": 6}
    kernel.run("pool.map(work, range(3))")
    kernel.run(LOOP.format(2))
    kernel.run("pool.terminate(); pool.join()")
    assert kernel.value("calls()") == {"model": 2}


def test_reloading_the_extension(kernel):
    kernel.run("%unload_ext pipeinstr")
    assert "not found" in kernel.run(LOOP.format(3)).printed
    kernel.run("%reload_ext pipeinstr")
    assert kernel.run(LOOP.format(3)).printed.count("Summary Data") == 1


def test_a_program_that_the_notebook_starts_makes_its_own_report(kernel):
    program = "from pipeinstr import benchmark; benchmark.timeit(lambda: 1)()"
    assert "Summary Data" in kernel.run(f"!INFER_BENCHMARK=1 {sys.executable} -c '{program}'").printed


@pytest.mark.parametrize("setting", ["1", "auto"])
def test_a_kernel_that_was_started_with_the_variable(tmp_path, setting):
    with started_kernel(tmp_path, INFER_BENCHMARK=setting) as kernel:
        kernel.run(STEPS + "model(1)")
        for call in ("collect", "print_pipeline_data", "print_detail_data", "print_operation_info", "print_profile"):
            assert "| model" in kernel.run(f"benchmark.{call}()").printed
        kernel.run("%load_ext pipeinstr")
        cell = kernel.run(LOOP.format(20))
        assert "Iters 20," in cell.printed
        assert "prepare (sampled)" in cell.printed
        assert "starts a new run" in cell.printed
        kernel.run("model(1)")
        assert kernel.value("calls()") == {"model": 1}


@pytest.mark.parametrize("setting", ["0", "auto"])
def test_the_latest_cells_files_outlast_the_kernel(tmp_path, setting):
    variables = {"INFER_BENCHMARK": setting, "INFER_BENCHMARK_OUTPUT_DIR": "out", "PIPEINSTR_PURE_PYTHON": 1}
    with started_kernel(tmp_path, **variables) as kernel:  # the fallback sampler's note is in every run
        kernel.run("%load_ext pipeinstr\n" + STEPS)
        assert "warning" not in kernel.run(LOOP.format(3)).printed
    assert [row["calls"] for row in pipeinstr.load(tmp_path / "out").operations()] == [3]
    assert not (tmp_path / "out" / ".live").exists()
    assert "pipeinstr" not in (tmp_path / "terminal.txt").read_text()


EARLIER = """
import torch
from torch import load
class Net(torch.nn.Linear):
    def embed(self, x):
        return self.forward(x)
net, x = Net(2, 2), torch.ones(1, 2)
embed = net.embed
torch.save(x, "x.pt")
"""
IN_A_SHELL = """
import os
os.environ["IPYTHONDIR"] = os.getcwd()
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in {cells!r}:
    shell.run_cell(cell, store_history=True).raise_error()
"""


@pytest.mark.warm("torch")  # a kernel would have to import it anew
def test_libraries_models_and_names_from_before_the_extension(script):
    pytest.importorskip("torch")
    pytest.importorskip("IPython")
    finds_autograd = "print('autograd' in [finding['code'] for finding in benchmark.report().findings])"
    cells = [EARLIER, "%load_ext pipeinstr", STEPS]
    cells += ["%%pipeinstr\nload('x.pt')\nembed(x)\nfor _ in range(40): net(x)", "print(calls())", finds_autograd]
    cells += ["%%pipeinstr\nwith torch.no_grad():\n    for _ in range(5): net(x)", finds_autograd]
    cells += ["%%pipeinstr\nfor _ in range(5): net(x)", finds_autograd]
    calls, *found = map(ast.literal_eval, script(IN_A_SHELL.format(cells=cells)).stdout.splitlines())
    assert (calls, found) == ({"torch.load": 1, "Net.embed": 1, "Net": 40}, [True, False, True])


def test_the_terminal(tmp_path):
    pytest.importorskip("IPython")
    typed = "%load_ext pipeinstr\n%run -i steps.py\n" + LOOP.format(20) + "\n\ny\nmodel(1)\nexit\n"
    (tmp_path / "steps.py").write_text(STEPS)
    command = [sys.executable, "-m", "IPython", "--simple-prompt", "--no-banner", "--HistoryManager.enabled=False"]
    environment = clean_environment(PYTHONPATH=ROOT, IPYTHONDIR=tmp_path)
    done = subprocess.run(command, input=typed, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stderr.count("Summary Data  (Loop at In[3]:2: Iters 20,") == done.stderr.count("Summary Data") == 1
    assert "Out[4]: 20" in done.stdout
