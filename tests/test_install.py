"""The package as users get it: from a wheel or a git URL, into an environment without torch."""

import shutil
import subprocess
import sys

import pytest
from support import PIPELINE, ROOT, clean_environment, read_csv, write_script


def run(*command, cwd=None, **variables):
    done = subprocess.run(command, cwd=cwd, env=clean_environment(**variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "pipeinstr", copy / "pipeinstr", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "MANIFEST.in", "pipeinstr.pth"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture
def python(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    return tmp_path / "venv/bin/python"


def pip(python, *arguments, **variables):
    """Our pip acts on the new environment, since installing one there takes seconds."""
    run(sys.executable, "-m", "pip", "--python", python, *arguments, **variables)


def as_wheel(source):
    run(sys.executable, "-m", "build", source)
    return list(source.glob("dist/*.whl"))


def as_git_url(source):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Add all", cwd=source)
    return [f"git+{source.as_uri()}"]


def as_editable(source):
    return ["--editable", source]


@pytest.mark.installs
@pytest.mark.parametrize("package", [as_wheel, as_git_url, as_editable])
def test_the_main_job_runs_once_installed(tmp_path, source, python, package):
    pip(python, "install", *package(source))
    program = write_script(tmp_path / "predict.py", PIPELINE, "predict(); benchmark.collect(2)")
    done = run(python, program, cwd=tmp_path, INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR="out")
    assert "net (predict.py:" in " ".join(done.stderr.split())
    assert read_csv(tmp_path / "out/summary.csv")[1]["Avg Time Per Instance (ms)"] == "2.50000000"
    assert package is as_editable or list(tmp_path.glob("venv/lib/*/site-packages/pipeinstr/py.typed"))
    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch"))

    assert "(compiled recorder)" in run(python.with_name("pipeinstr"), "--version", PIPEINSTR_PURE_PYTHON="").stdout
    assert "nothing was recorded" in run(python, "-c", "pass", cwd=tmp_path, INFER_BENCHMARK="auto").stderr
    pip(python, "uninstall", "--yes", "pipeinstr")
    assert not list(tmp_path.glob("venv/lib/*/site-packages/*pipeinstr*"))


@pytest.mark.installs
def test_without_a_compiler_the_python_recorder_serves(tmp_path, source, python):
    pip(python, "install", source, CC="false")
    program = write_script(tmp_path / "predict.py", PIPELINE, "predict()")
    run(python, program, cwd=tmp_path, INFER_BENCHMARK=1, INFER_BENCHMARK_OUTPUT_DIR="out", PIPEINSTR_PURE_PYTHON="")
    assert '"recorder":"python"' in (tmp_path / "out/run.json").read_text()
