import re

from project_file import pyproject

from pipeinstr.adapters.table import ADAPTERS

TESTED_VERSIONS = {name: versions for adapter in ADAPTERS for name, versions in adapter.tested_versions.items()}
PACKAGES = {"faiss_cpu": "faiss", "grpcio": "grpc", "scikit_learn": "sklearn", "xgboost_cpu": "xgboost"}


def test_every_adapter_states_its_versions():
    assert [adapter.package for adapter in ADAPTERS if not adapter.tested_versions] == ["timm"]  # run on a stand-in


def test_the_newest_tested_version_is_the_pinned_one():
    groups = pyproject()["dependency-groups"]
    pins = "\n".join(str(pin) for group in ("demo", "dev", "libraries", "libraries-no-deps") for pin in groups[group])
    for name, version in re.findall(r"^(\w+)==([\d.]+)", pins.replace("-", "_"), re.MULTILINE):
        assert TESTED_VERSIONS.get(PACKAGES.get(name, name), [version])[-1] == version, name


def test_a_misfit_names_the_tested_and_the_installed_version(script, tmp_path):
    (tmp_path / "lightgbm").mkdir()
    (tmp_path / "lightgbm/__init__.py").write_text("__version__ = '99.1'")
    (tmp_path / "lightgbm/engine.py").touch()
    done = script("import lightgbm.engine", INFER_BENCHMARK="auto")
    oldest, newest = TESTED_VERSIONS["lightgbm"]
    assert f"tested with lightgbm {oldest} to {newest}, and this is 99.1." in " ".join(done.stderr.split())
