"""The package as users get it: from a wheel or a git URL, into an environment without torch."""

import shutil
import subprocess
import sys

import pytest
from project_file import PACKAGES, requirements
from support import PIPELINE, ROOT, clean_environment, read_csv, write_script

pytestmark = pytest.mark.installs


def run(*command, cwd=None, **variables):
    done = subprocess.run(command, cwd=cwd, env=clean_environment(**variables), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "pipeinstr", copy / "pipeinstr", ignore=shutil.ignore_patterns("*.so", "__pycache__"))
    for name in ("setup.cfg", "setup.py", "pyproject.toml", "README.md", "MANIFEST.in", "pipeinstr.pth"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture
def python(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    return tmp_path / "venv/bin/python"


def pip(python, *arguments, **variables):
    """Our pip acts on the new environment, since installing one there takes seconds."""
    run(sys.executable, "-m", "pip", "--python", python, *arguments, **variables)


def oldest_requirements():
    """Each dependency and light extra at its lower bound. numpy's has wheels for Python 3.10 only."""
    bounds = [*requirements(), *requirements("otel"), *requirements("prometheus")]
    pins = [bound.replace(">=", "==") for bound in bounds]
    numpy = {10: None, 11: "numpy==1.23.2"}.get(sys.version_info.minor, "numpy")
    return [numpy or pin if pin.startswith("numpy") else pin for pin in pins]


def check_the_main_job(tmp_path, python, recorder):
    program = write_script(tmp_path / "predict.py", PIPELINE, "predict(); benchmark.collect(2)")
    variables = {"INFER_BENCHMARK": 1, "INFER_BENCHMARK_OUTPUT_DIR": "out", "PIPEINSTR_PURE_PYTHON": ""}
    assert "net (predict.py:" in " ".join(run(python, program, cwd=tmp_path, **variables).stderr.split())
    assert read_csv(tmp_path / "out/summary.csv")[1]["Avg Time Per Instance (ms)"] == "2.50000000"
    assert f'"recorder":"{recorder}"' in (tmp_path / "out/run.json").read_text()
    assert f"({recorder} recorder)" in run(python.with_name("pipeinstr"), "--version", PIPEINSTR_PURE_PYTHON="").stdout
    assert "nothing was recorded" in run(python, "-c", "pass", cwd=tmp_path, INFER_BENCHMARK="auto").stderr
    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch"))


def check_uninstalling(tmp_path, python):
    pip(python, "uninstall", "--yes", "pipeinstr")
    assert not list(tmp_path.glob("venv/lib/*/site-packages/*pipeinstr*"))


# wrapt's import hooks and ours, on the same module. Its finder asks ours, and wraps our loader.
BESIDE_WRAPT = """
import wrapt
wrapt.register_post_import_hook(lambda module: print("hooked"), "colorsys")
import colorsys
colorsys.rgb_to_hls(0, 0, 0)
"""


def test_a_wheel_beside_the_oldest_packages(tmp_path, source, python):
    run(sys.executable, "-m", "build", source, CFLAGS="-O0")
    [wheel] = source.glob("dist/*.whl")
    pip(python, "install", "--no-compile", wheel, *oldest_requirements())
    [package] = tmp_path.glob("venv/lib/*/site-packages/pipeinstr")
    assert (package / "py.typed").exists()
    assert len(list(package.rglob("*.so"))) == len(list(source.glob("pipeinstr/*/*.c")))
    check_the_main_job(tmp_path, python, "compiled")

    command = python.with_name("pipeinstr")
    assert "# TYPE pipeinstr_" in run(command, "report", "out", "--format", "prometheus", cwd=tmp_path).stdout
    run(python, "-c", "import pipeinstr.analysis.compare.gate", cwd=tmp_path)
    program = write_script(tmp_path / "beside.py", BESIDE_WRAPT)
    done = run(command, "run", "--target", "colorsys:rgb_to_hls", program, cwd=tmp_path, INFER_BENCHMARK_OTEL=1)
    assert (done.stdout, "rgb_to_hls: 1 iteration" in done.stderr) == ("hooked\n", True)
    assert "warning" not in done.stderr
    check_uninstalling(tmp_path, python)


def test_from_a_git_url_without_a_compiler(tmp_path, source, python):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Add all", cwd=source)
    pip(python, "install", "--no-compile", f"git+{source.as_uri()}", CC="false")
    check_the_main_job(tmp_path, python, "python")


def test_an_editable_install(tmp_path, source, python):
    pip(python, "install", "--no-deps", "--editable", source, CFLAGS="-O0")
    [site_packages] = tmp_path.glob("venv/lib/*/site-packages")
    (site_packages / "z.pth").write_text(PACKAGES)  # our dependencies, to spare a download
    check_the_main_job(tmp_path, python, "compiled")
    check_uninstalling(tmp_path, python)
