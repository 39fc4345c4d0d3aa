"""Starts a program under `auto`: its environment and its folder, and launches that keep the user's terminal."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from pipeinstr.common.own_files import DEFAULT_FOLDER
from pipeinstr.config import checked_config
from pipeinstr.launch.membership import LAUNCH_VARIABLE
from pipeinstr.render.files import remove_report

_BOOTSTRAP = Path(__file__).resolve().parents[1] / "startup" / "bootstrap"


@dataclass(frozen=True)
class LaunchOptions:
    """How a launch is timed, as the user typed it. What is not given is left to the environment."""

    warmup: str | None = None
    iters: str | None = None
    targets: tuple[str, ...] = ()
    trace: bool = False

    def environment(self, folder: Path | None, extra: dict[str, str] | None = None) -> dict[str, str]:
        """That of a new launch which writes to `folder`. Raises ValueError for a setting that makes no sense."""
        settings = {
            "INFER_BENCHMARK": "auto",
            "INFER_BENCHMARK_OUTPUT_DIR": str(folder) if folder else None,
            "INFER_BENCHMARK_WARMUP": self.warmup,
            "INFER_BENCHMARK_ITERS": self.iters,
            "INFER_BENCHMARK_TRACE": "1" if self.trace else None,
            "INFER_BENCHMARK_TARGETS": _joined(",", os.environ.get("INFER_BENCHMARK_TARGETS"), *self.targets),
            "PYTHONPATH": _joined(os.pathsep, str(_BOOTSTRAP), os.environ.get("PYTHONPATH")),
        }
        environment = dict(os.environ)
        environment.pop(LAUNCH_VARIABLE, None)
        environment |= {name: value for name, value in settings.items() if value}
        environment |= extra or {}
        checked_config(environment)
        return environment

    def check(self, extra: dict[str, str] | None = None) -> None:
        """Refuse a mistake before anything runs."""
        self.environment(None, extra)


def run_once(command: list[str], options: LaunchOptions, folder: Path | None) -> int:
    """Become the program, which leaves it its signals, stdin and exit code. Only on Windows does this return."""
    environment = options.environment(folder)
    if os.name == "posix":
        for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # by Python, and a command would inherit that
            signal.signal(ignored, signal.SIG_DFL)
        os.execve(command[0], command, environment)
    return _wait_for(command, environment)


def run_repeatedly(
    command: list[str], options: LaunchOptions, folder: Path, count: int, before_launch: Callable[[int], None]
) -> int:
    """Launch it up to `count` times, and give the exit code of the first that fails, or 0."""
    options.check()
    for earlier in (folder, *numbered_folders(folder, "launch")):  # they would be taken for samples of this run
        remove_report(earlier)
    for number in range(1, count + 1):
        before_launch(number)
        if code := _wait_for(command, options.environment(launch_folder(folder, number))):
            return code
    return 0


def folder_for(output: Path | None) -> Path:
    """The folder under which several launches go. `output` is the one that the user named."""
    return Path(output or checked_config(os.environ).output_dir or DEFAULT_FOLDER).expanduser()


def launch_folder(parent: Path, number: int) -> Path:
    return parent / f"launch-{number}"


def numbered_folders(parent: Path, prefix: str) -> list[Path]:
    """`launch-1`, `launch-2` and so on. A user's `launch-pilot`, or a link to elsewhere, is not among them."""
    folders = [path for path in parent.glob(f"{prefix}-*") if path.is_dir() and not path.is_symlink()]
    return [path for path in folders if path.name.removeprefix(f"{prefix}-").isdecimal()]


def _joined(separator: str, *parts: str | None) -> str:
    return separator.join(part for part in parts if part)


def _wait_for(command: list[str], environment: dict[str, str]) -> int:
    """The exit code as a shell gives it. Ctrl-C reaches the program by itself, and ends the launches after it."""
    signals: list[int] = []

    def on_signal(number: int, _: object) -> None:
        signals.append(number)
        if number != signal.SIGINT:
            process.send_signal(number)

    with subprocess.Popen(command, env=environment) as process:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, on_signal)
    if process.returncode < 0:
        return 128 - process.returncode
    if process.returncode == 0 and signals:
        return 128 + max(signals)
    return process.returncode
