"""Whose code is whose, with real processes. Each program works until it has been sampled enough."""

import sys

import pytest
from support import write_script

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs the native sampler")
APP = """
    import time, library
    def clean():
        until = time.process_time() + 0.02
        while time.process_time() < until: pass
    def main():
        for number in range(10):
            clean()
            library.net(number)
"""
SETTINGS = {"INFER_BENCHMARK_TARGETS": "library:net=inference", "compare": False}


def install(folder, with_records=False):
    folder.mkdir(exist_ok=True)
    write_script(folder / "library.py", "def net(x): return x")
    write_script(folder / "app.py", APP)
    if with_records:
        (folder / "app-1.dist-info").mkdir()
        (folder / "app-1.dist-info/RECORD").write_text("app.py,,\nlibrary.py,,\n")
    return folder


def largest(report):
    row = report.breakdown()[0]
    return row["name"], row["stage"], report._overview.pipelines[0].iters


@pytest.mark.parametrize("folder", ["site-packages", "vendor"])
def test_an_installed_program_that_a_stub_starts_is_yours(auto, tmp_path, folder):
    path = install(tmp_path / folder, with_records=True)
    stub = "import sys\nfrom app import main\nsys.argv[0] = sys.argv[0].strip()\nsys.exit(main())"
    assert largest(auto(stub, PYTHONPATH=path, **SETTINGS)) == ("clean", "preprocessing", 10)


@pytest.mark.parametrize("folder", ["site-packages", "vendor", "."])
def test_an_installed_package_that_your_code_calls_is_a_library_unless_it_is_named(auto, tmp_path, folder):
    path = install(tmp_path / folder, with_records=True)
    program = "import app\nfor _ in range(2):\n    app.main()"
    name, _, passes = largest(auto(program, PYTHONPATH=path, **SETTINGS))
    assert (name, passes) == ("app.main", 2)
    named = auto(program, PYTHONPATH=path, INFER_BENCHMARK_OWN_CODE="other, app", **SETTINGS)
    assert largest(named) == ("clean", "preprocessing", 20)


def test_a_distributions_name_is_refused(script):
    stderr = script("pass", INFER_BENCHMARK="auto", INFER_BENCHMARK_OWN_CODE="my-app").stderr
    assert "packages as they are imported" in " ".join(stderr.split())


@pytest.mark.parametrize(
    ("imports", "target"), [("", "__main__:net"), ("from models.small import net", "models.small:net")]
)
def test_the_target_that_a_note_gives_times_the_model(auto, tmp_path, imports, target):
    net = "import time\ndef net():\n    time.sleep(0.04)\n"
    (tmp_path / "models").mkdir()
    write_script(tmp_path / "models/small.py", net)
    program = f"{imports or net}\nfor _ in range(12):\n    net()"
    assert f"--target {target}=inference." in " ".join(auto(program, compare=False).notes)
    timed = auto(program, compare=False, INFER_BENCHMARK_TARGETS=f"{target}=inference")
    assert [(row["path"], row["calls"]) for row in timed.operations()] == [("net", 12)]
