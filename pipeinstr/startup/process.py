"""What a timed process does from its first moment: it joins its launch, starts the sampler, and waits.

Nothing here imports more than Python has loaded by itself. The recorder and all the rest come when the program imports
a library that there is an adapter for, or asks for `benchmark`. Many a process, such as a helper, never does either.
"""

from __future__ import annotations

import os
import sys
import time

from pipeinstr.common import stderr, unpatched
from pipeinstr.config import Config, read_config
from pipeinstr.startup.python_start import is_python_starting, once_path_is_complete

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from pipeinstr.launch.membership import Membership
    from pipeinstr.sampling.start import Sampling

_FORK_WAIT_S, _FORK_POLL_S = 10, 0.001
_RUNNERS = ("multiprocessing.util", "socketserver", "uvicorn.server")  # these say how a process ends


def _is_the_command() -> bool:
    arguments = getattr(sys, "argv", None) or [""]
    if arguments[0] == "-m":
        return sys.orig_argv[-len(arguments)] in ("pipeinstr", "-mpipeinstr")
    return os.path.basename(arguments[0]) in ("pipeinstr", "pipeinstr.exe")


def can_time() -> bool:
    """Both recorders rely on the GIL."""
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        return True
    stderr.warn("timing is off, since it needs the GIL. Set PYTHON_GIL=1, or use a standard build of Python.")
    return False


class _Process:
    def __init__(self) -> None:
        self.config = Config()
        self.clock = time.perf_counter_ns  # as it is now, before the program can put another in its place
        self.has_begun = self.has_recorder = self._has_tried = False
        self.began = 0
        self.launch: Membership | None = None  # None in a subinterpreter
        self.sampling: Sampling | None = None  # until the recorder takes it over
        self.leave: Callable[[], None] | None = None  # what the reporter does at exit
        self._loading: list[int] = []  # the threads that are in `load`

    def start(self) -> None:
        """As `pipeinstr` is imported."""
        # The command checks the variables itself, and is not a program to time.
        self.config, mistakes = read_config({} if _is_the_command() else os.environ)
        if self.config.tune and self.config.enabled and not self.config.auto:
            mistakes.append("INFER_BENCHMARK_TUNE needs INFER_BENCHMARK=auto")
        for mistake in mistakes:
            stderr.warn(f"{mistake}. It is ignored.")
        if self.config.enabled and can_time():
            once_path_is_complete(self._begin_and_wait if is_python_starting() else self._begin_and_load)

    def begin(self, config: Config) -> None:
        if self.has_begun:
            return
        from pipeinstr.imports import finder

        self.has_begun, self.config = True, config
        finder.install()
        from pipeinstr.launch.identity import is_main_interpreter
        from pipeinstr.launch.membership import join_launch

        if is_main_interpreter():
            self.launch = join_launch(config.output_dir)
            import atexit

            atexit.register(self.at_the_end, self._leave)
            if hasattr(os, "register_at_fork"):
                os.register_at_fork(before=self._wait_for_loading, after_in_child=self._after_fork)
        self._start_sampling()

    def load(self, _: object = None) -> None:
        """Make the recorder, if there is none yet. The lock on that import has any other thread wait for it."""
        me = unpatched.thread.get_ident()
        self._loading.append(me)
        try:
            api = __import__("pipeinstr.api", fromlist=["benchmark"])
            if hasattr(api, "benchmark"):  # or else we are in the middle of that import
                self.make_recorder(api.benchmark.start_timing)
        finally:
            self._loading.remove(me)

    def make_recorder(self, make: Callable[[], None]) -> None:
        """This may come in the middle of one of the program's imports, which a fault of ours must not fail."""
        if self._has_tried or self.has_recorder:
            return
        try:
            self._has_tried = True
            make()
        except Exception as error:
            stderr.warn_of_fault("start", error)

    def hand_over(self) -> Sampling | None:
        """To the recorder, which sees to forks from now on."""
        sampling, self.sampling, self.has_recorder = self.sampling, None, True
        return sampling

    def _begin_and_load(self) -> None:
        self.begin(self.config)
        self.load()

    def _begin_and_wait(self) -> None:
        self.begin(self.config)
        from pipeinstr.adapters.plugins import has_other_adapters
        from pipeinstr.adapters.table import ADAPTERS
        from pipeinstr.imports import finder

        if self.config.targets or self.config.otel or has_other_adapters():
            self.load()
            return
        for adapter in ADAPTERS:
            finder.after_import(adapter.package, self.load)
        for name in _RUNNERS:
            finder.after_import(name, self.load)

    def _start_sampling(self) -> None:
        if self.config.locates_calls:
            from pipeinstr.imports import source_files
            from pipeinstr.sampling.start import Sampling

            source_files.watch()
            parents = self.sampling
            self.sampling = Sampling(self.config.samples and unpatched.is_real_clock(self.clock))
            if parents is not None:  # a forked child runs the code that its parent imported
                self.sampling.began_unix_ns = parents.began_unix_ns
        self.began = self.clock()

    def _wait_for_loading(self) -> None:
        """A child would wait for ever for the import locks that another thread holds."""
        deadline = unpatched.time.monotonic() + _FORK_WAIT_S
        while set(self._loading) - {unpatched.thread.get_ident()} and unpatched.time.monotonic() < deadline:
            unpatched.time.sleep(_FORK_POLL_S)

    def _after_fork(self) -> None:
        if not self.has_recorder and self.launch is not None:
            try:
                self.launch = self.launch.forked()
                self._start_sampling()
            except Exception as error:
                stderr.warn_of_fault("record in a forked process", error)

    def at_the_end(self, report: Callable[[], None]) -> None:
        """The program has ended, and keeps its exit code and a clean stderr whatever happens now."""
        try:
            report()
        except Exception as error:
            stderr.warn(f"could not report at exit: {type(error).__name__}: {error}")
        except BaseException:  # Ctrl-C, or a handler's SystemExit
            folder = self.launch and self.launch.output_dir
            stderr.warn(
                "the report was interrupted." + (f" To see it, run: pipeinstr report {folder}" if folder else "")
            )

    def _leave(self) -> None:
        """The first process reports even if it has no recorder yet, and the last rank must know that this is done."""
        if self.launch is not None and (self.launch.is_first or self.launch.is_rank):
            self.load()
        if self.leave is not None:
            self.leave()


process = _Process()
