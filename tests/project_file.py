"""Reads pyproject.toml, for the tests of what it promises."""

import sys

from support import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # which pytest brings there


def pyproject():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())
