"""Command lines are saved without their values, any of which may be a secret."""

import shlex

import pytest
from support import run_python

from pipeinstr.model.command_line import without_values


@pytest.mark.parametrize(
    ("command", "saved"),
    [
        ("python a.py --api-key=x --hf_token x db.password=x", "python a.py --api-key=... --hf_token ... ..."),
        ("python a.py s3://id:x/y@bucket --set=key=x -px -p x", "python a.py ... --set=... -p... -p ..."),
        ("""python a.py --config '{"key": "x"}' '--a b' --pin 123456""", "python a.py --config ... ... --pin ..."),
        ("python a.py -- --looks-like-a-name 3", "python a.py -- ... 3"),
        ("python -X dev -uc 'f(1)' 2", "python -X ... -uc ... 2"),
        ("env HF_TOKEN=x N=4 /bin/python3.11 '-cf(1)' x", "env HF_TOKEN=... N=4 /bin/python3.11 -c ... ..."),
        ("python --check-hash-based-pycs always a.py", "python --check-hash-based-pycs ... ..."),
        ("python -mserve -c config.yaml", "python -m serve -c ..."),
        ("python - x", "python - ..."),
        ("sh -c 'TOKEN=x python a.py'", "sh -c ..."),
        ("python -u a.py --no-auth --batch 8 --top-p=0.95 --rate 1e-3 -n4 --gpu -1", None),
        ("", None),
    ],
)
def test_what_is_hidden(command, saved):
    assert without_values(shlex.split(command)) == shlex.split(saved or command)


def test_no_file_holds_them(tmp_path):
    code = "from pipeinstr import benchmark; benchmark.timeit(lambda key: 1)('hunter1')"
    run_python("-c", code, "--token", "hunter2", INFER_BENCHMARK="auto", INFER_BENCHMARK_OUTPUT_DIR=tmp_path)
    assert "--token ..." in (tmp_path / "report.html").read_text()
    assert [file.name for file in tmp_path.iterdir() if "hunter" in file.read_text()] == []
