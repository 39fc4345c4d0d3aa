"""Reads pyproject.toml and setup.cfg, for the tests of what they promise."""

import configparser
import sys

from support import ROOT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib  # which pytest brings there


def pyproject():
    return tomllib.loads((ROOT / "pyproject.toml").read_text())


def requirements(extra=None):
    """Those of the package, or those that an extra adds."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    if extra is None:
        return setup["options"]["install_requires"].split()
    return setup["options.extras_require"][extra].split()
