"""Starting a program under `auto`: the options and steps that `run` and `sweep` share."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from pathlib import Path

from pipeinstr.common.arguments import positive_whole
from pipeinstr.common.own_files import DEFAULT_FOLDER
from pipeinstr.config import read_config
from pipeinstr.launch.membership import LAUNCH_VARIABLE


def add_launch_arguments(parser: argparse.ArgumentParser) -> None:
    add_timing_arguments(parser)
    parser.add_argument("--trace", action="store_true", help="capture torch.profiler traces")
    parser.add_argument("--repeat", type=positive_whole, metavar="K", help="make K launches")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, with the arguments after it")
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="PROGRAM", help="a script or any command, and its arguments"
    )


def add_timing_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="DIR", help="where the files go")
    parser.add_argument("--warmup", metavar="N", help="set the first N calls apart")
    parser.add_argument("--iters", metavar="M", help="repeat the first call, and measure it M times")
    parser.add_argument(
        "--target", action="append", default=[], metavar="SPEC", help="also time module:qualname[=stage]"
    )


def command_of(arguments: argparse.Namespace) -> list[str]:
    """A script or a module is run by this Python. Anything else is a command, as a shell would find it."""
    if arguments.module:
        return [sys.executable, "-m", *arguments.module, *arguments.program]
    words: list[str] = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not words:
        raise ValueError("give a SCRIPT, a COMMAND or -m MODULE to run")
    if words[0] == "-" or _is_script(words[0]):
        return [sys.executable, *words]
    # Beside this Python too, since an environment's commands are on PATH only once it is activated.
    found = shutil.which(words[0]) or shutil.which(words[0], path=os.path.dirname(sys.executable))
    if found is not None:
        return [found, *words[1:]]
    if os.path.exists(words[0]):  # such as a script with no suffix
        return [sys.executable, *words]
    raise ValueError(f"{words[0]}: no such script or command")


def _is_script(name: str) -> bool:
    return os.path.isfile(name) and name.endswith((".py", ".pyw", ".pyc", ".pyz"))


def environment_for(
    arguments: argparse.Namespace, folder: Path | None, extra: dict[str, str] | None = None
) -> dict[str, str]:
    """The environment of a new launch that writes to `folder`. Raises ValueError for a setting that makes no sense."""
    environment = {name: value for name, value in os.environ.items() if name != LAUNCH_VARIABLE}
    bootstrap = str(Path(__file__).resolve().parents[1] / "startup" / "bootstrap")
    settings = {
        "INFER_BENCHMARK": "auto",
        "INFER_BENCHMARK_OUTPUT_DIR": folder and str(folder),
        "INFER_BENCHMARK_WARMUP": arguments.warmup,
        "INFER_BENCHMARK_ITERS": arguments.iters,
        "INFER_BENCHMARK_TRACE": "1" if arguments.trace else None,
        "INFER_BENCHMARK_TARGETS": ",".join(
            filter(None, [os.environ.get("INFER_BENCHMARK_TARGETS"), *arguments.target])
        ),
        "PYTHONPATH": os.pathsep.join(filter(None, [bootstrap, os.environ.get("PYTHONPATH")])),
    }
    environment |= {name: value for name, value in settings.items() if value} | (extra or {})
    for mistake in read_config(environment)[1]:
        raise ValueError(mistake)
    return environment


def numbered_folders(parent: Path, prefix: str) -> list[Path]:
    """`launch-1`, `launch-2` and so on. A user's `launch-pilot`, or a link to elsewhere, is not among them."""
    folders = [path for path in parent.glob(f"{prefix}-*") if path.is_dir() and not path.is_symlink()]
    return [path for path in folders if path.name.removeprefix(f"{prefix}-").isdecimal()]


def folder_for(arguments: argparse.Namespace) -> Path:
    """The folder under which several launches go."""
    return Path(arguments.output or read_config(os.environ)[0].output_dir or DEFAULT_FOLDER).expanduser()
