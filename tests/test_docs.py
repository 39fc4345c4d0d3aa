"""Runs the code blocks of the README and the docs, in order, as a reader would."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT, clean_environment, free_port, run_python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
CODES_BY_VERDICT = {"same": 0, "faster": 0, "slower": 1, "more errors": 1, "inconclusive": 3}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    ("page", "code"), [pytest.param(p, code, id=p.name) for p in PAGES for code in blocks(p, "python")]
)
def test_python_blocks(page, code, tmp_path):
    library = "torch" if "import torch" in code else None
    if library:
        pytest.importorskip(library)
    (tmp_path / "block.py").write_text(code)
    printed = run_python("block.py", cwd=tmp_path, warm=library, INFER_BENCHMARK=1).stderr
    assert "warning" not in printed
    assert ("Summary Data" in printed) == ("@benchmark" in code)


def expected_code(line, printed, folder):
    """A verdict on real times can be any, so it need only fit the code. test_examples.py has it on a fake clock."""
    if not line.startswith(("pipeinstr compare", "pipeinstr ab")):
        stated = re.search(r"# exits with (\d)", line)
        return int(stated[1]) if stated else 0
    if redirected := re.search(r" > (\S+)", line):
        printed = (folder / redirected[1]).read_text("utf-8")
    verdict = re.search(f"Verdict: ({'|'.join(CODES_BY_VERDICT)})", printed)
    assert verdict, f"{line}\ngave no verdict"
    return CODES_BY_VERDICT[verdict[1]]


@pytest.mark.models
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_shell_blocks(page, tmp_path):
    """A line that is meant to fail says `# exits with N`. `make` is left out, since it is what runs this."""
    pytest.importorskip("transformers")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if not line.startswith("make ")]
    program = "\n".join(f"{{ {line}\n}} > {at}.out 2> {at}.err; echo $? > {at}.code" for at, line in enumerate(lines))
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = clean_environment(
        PATH=path, PET_MASTER_PORT=free_port(), GLOO_SOCKET_IFNAME="lo", GITHUB_STEP_SUMMARY=""
    )
    subprocess.run(["bash", "-c", program], cwd=tmp_path, env=environment, check=True)
    for at, line in enumerate(lines):
        printed, said, code = ((tmp_path / f"{at}.{kind}").read_text("utf-8") for kind in ("out", "err", "code"))
        assert "Traceback (most recent call last)" not in said, f"{line}\n{said}"
        assert int(code) == expected_code(line, printed, tmp_path), f"{line}\n{said}"
        if line.startswith("pipeinstr ab"):
            assert "find_boxes" in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_quotes_its_examples():
    quoted = [block for block in blocks(ROOT / "README.md", "text") if "tokenizer(" in block]
    slow = (ROOT / "examples/three_mistakes.py").read_text()
    assert all(slow.splitlines()[int(line[:2]) - 1] == line[4:] for line in quoted[0].splitlines())
