"""Command lines are saved without their secrets."""

import shlex

import pytest
from support import run_python

from pipeinstr.model.command_line import without_secrets


@pytest.mark.parametrize(
    ("command", "saved"),
    [
        (
            "python a.py --api-key=x --hf_token x db.password=x",
            "python a.py --api-key=... --hf_token ... db.password=...",
        ),
        ("python a.py --url=https://me:p@ss@host/v1?sig=x", "python a.py --url=https://...@host/v1?..."),
        ("python -X dev -uc 'f(1)' 2", "python -X dev -uc ... 2"),
        ("env HF_TOKEN=x /bin/python3.11 '-cf(1)' 2", "env HF_TOKEN=... /bin/python3.11 -c ... 2"),
        ("python a.py -c config.yaml --max-tokens 5 --tokenizer bert --no-auth --batch 8", None),
        ("python -m serve -c config.yaml", None),
        ("python -mserve -c config.yaml", None),
        ("", None),
    ],
)
def test_what_is_hidden(command, saved):
    assert without_secrets(shlex.split(command)) == shlex.split(saved or command)


def test_no_file_holds_them(tmp_path):
    code = "from pipeinstr import benchmark; benchmark.timeit(lambda key: 1)('hunter1')"
    run_python("-c", code, "--token", "hunter2", INFER_BENCHMARK="auto", INFER_BENCHMARK_OUTPUT_DIR=tmp_path)
    assert "--token ..." in (tmp_path / "report.html").read_text()
    assert [file.name for file in tmp_path.iterdir() if "hunter" in file.read_text()] == []
