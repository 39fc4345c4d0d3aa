"""Reads pyproject.toml and setup.cfg, for the tests of what they promise."""

import configparser
import sys
from pathlib import Path

import pytest
from support import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # which pytest brings there

PACKAGES = str(Path(pytest.__file__).parent.parent)  # the folder in which our dependencies are installed


def pyproject():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


def requirements(extra=None):
    """Those of the package, or those that an extra adds."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    if extra is None:
        return setup["options"]["install_requires"].split()
    return setup["options.extras_require"][extra].split()
