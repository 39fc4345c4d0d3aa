"""pipeinstr.pth in an environment of its own, where other packages come later on the path or are missing."""

import os
import shutil
import subprocess
import sys

import pytest
from project_file import PACKAGES
from support import ROOT, clean_environment, paths_of, write_script

import pipeinstr

pytestmark = pytest.mark.subprocess


@pytest.fixture
def site_packages(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [folder] = tmp_path.glob("venv/lib/*/site-packages")
    (folder / "pipeinstr").symlink_to(ROOT / "pipeinstr")
    (folder / "wrapt").symlink_to(os.path.join(PACKAGES, "wrapt"))
    shutil.copy(ROOT / "pipeinstr.pth", folder)
    write_script(tmp_path / "library.py", "def predict(): return 5")
    return folder


def run_auto(tmp_path, program, **variables):
    environment = clean_environment(INFER_BENCHMARK="auto", INFER_BENCHMARK_OUTPUT_DIR="out", **variables)
    command = [tmp_path / "venv/bin/python", "-c", program]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done


def test_packages_that_come_later_on_the_path_are_found(tmp_path, site_packages):
    later = tmp_path / "later"
    (later / "plugin-1.dist-info").mkdir(parents=True)
    (later / "plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    (later / "plugin-1.dist-info/entry_points.txt").write_text("[pipeinstr.adapters]\nlibrary = plugin:HOOKS\n")
    write_script(later / "plugin.py", "from pipeinstr import Hook; HOOKS = [Hook('library:predict')]")
    write_script(later / "sitecustomize.py", "print('theirs')")
    (site_packages / "z.pth").write_text(f"{later}\n{PACKAGES}\n")
    done = run_auto(tmp_path, "import library; print(library.predict())", INFER_BENCHMARK_OTEL=1)
    assert done.stdout == "theirs\n5\n"
    assert "Summary Data" in done.stderr
    assert "warning" not in done.stderr
    assert paths_of(pipeinstr.load(tmp_path / "out"), "calls") == {"predict": 1}


def test_a_missing_dependency_costs_one_line_and_the_printed_tables(tmp_path, site_packages):
    program = """if True:
        import library
        from pipeinstr import benchmark
        print(library.predict())
        benchmark.collect(), benchmark.print_profile(), benchmark.report()
        """
    done = run_auto(tmp_path, program, INFER_BENCHMARK_TARGETS="library:predict")
    [line] = done.stderr.splitlines()
    assert (done.stdout, "No module named 'prettytable'" in line) == ("5\n", True)
    assert paths_of(pipeinstr.load(tmp_path / "out"), "calls") == {"predict": 1}


def test_without_wrapt_the_program_runs_and_a_note_says_what_is_missing(tmp_path, site_packages):
    (site_packages / "wrapt").unlink()
    done = run_auto(tmp_path, "import library; print(library.predict())", INFER_BENCHMARK_TARGETS="library:predict")
    assert done.stdout == "5\n"
    assert "pipeinstr needs wrapt 1.16 or later" in " ".join(done.stderr.split())


def test_a_fault_of_ours_does_not_keep_python_from_starting(tmp_path, site_packages):
    (site_packages / "z.pth").write_text("import sys; sys.modules['pipeinstr.sampling'] = None\n")
    done = run_auto(tmp_path, "print(5)")
    [line] = done.stderr.splitlines()
    assert (done.stdout, "could not start" in line) == ("5\n", True)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_while_another_thread_loads_the_recorder(script):
    program = """
        import faulthandler, os, sys, threading, time
        threading.Thread(target=__import__, args=["socketserver"]).start()
        while "pipeinstr.api" not in sys.modules: time.sleep(0.001)
        if not os.fork():
            faulthandler.dump_traceback_later(30, exit=True)
            import concurrent.futures.thread
            os._exit(0)
        print(os.wait()[1])
        """
    assert script(program, INFER_BENCHMARK="auto").stdout == "0\n"
