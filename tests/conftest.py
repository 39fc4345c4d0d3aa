import pytest
from hypothesis import settings
from support import Rig, run_python, write_script

import pipeinstr
from pipeinstr import stderr

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")


@pytest.fixture(autouse=True)
def fresh_globals():
    pipeinstr.set_inference_operations([])
    stderr._warned.clear()


@pytest.fixture
def bm():
    return Rig()


@pytest.fixture
def script(tmp_path):
    """Runs source code as a program in a scratch folder, with keywords as environment variables."""

    def run(*parts, **options):
        return run_python(write_script(tmp_path / "program.py", *parts), cwd=tmp_path, **options)

    return run
