"""On PYTHONPATH under `pipeinstr run`: starts pipeinstr as its .pth file would, then steps out of the way."""

import os
import sys
from importlib import import_module


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    home = os.path.dirname(os.path.dirname(os.path.dirname(here)))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    sys.path.append(home)  # in case it runs from a checkout
    try:
        import_module("pipeinstr")
    except ImportError:  # the program started another Python, which lacks what pipeinstr needs
        return
    finally:
        sys.path.pop()
        _run_the_usual_sitecustomize()


def _run_the_usual_sitecustomize() -> None:
    ours = sys.modules.pop("sitecustomize")
    try:
        import_module("sitecustomize")
    except ModuleNotFoundError as error:
        sys.modules["sitecustomize"] = ours
        if error.name != "sitecustomize":
            raise


if sys.version_info >= (3, 10):  # noqa: UP036
    _start()
