"""Makes each timed cell a run of its own on the global benchmark, which rests in between."""

from __future__ import annotations

import atexit
import os
from dataclasses import replace
from typing import Any

from pipeinstr.adapters.installing import install_adapters
from pipeinstr.api import benchmark
from pipeinstr.common import stderr
from pipeinstr.config import Config, read_config
from pipeinstr.launch.membership import LAUNCH_VARIABLE
from pipeinstr.notebook.earlier_names import point_at_hooks
from pipeinstr.probes import add_whole_run_probes
from pipeinstr.record.forks import run_in_forked_child
from pipeinstr.record.recorder import Recorder
from pipeinstr.reporting.output import CALL_TREE, STAGES, print_and_save

_READ_FOR_EACH_CELL = ("layers", "warmup", "report", "sampling")
_NO_CALLS = (
    "pipeinstr: nothing was recorded, since the cell ran no model of a known library. "
    "Put @pipeinstr.benchmark.timeit on the functions to time.\n"
)


class CellRecording:
    def __init__(self, variables: dict[str, Any]) -> None:
        """`variables` are the notebook's."""
        self._variables = variables
        self._was_recording = False  # before the cell, and so is to be after it
        if benchmark._recorder is None:
            # Now, so that what is decorated or jitted before the first timed cell is timed in it.
            benchmark._config = Config(**vars(_read_settings()) | {"stage_view": True, "auto": True})
            benchmark.start_timing()
            _recorder().rest()
            _hide_launch()
            run_in_forked_child(_hide_launch)
            atexit.register(_leave_quietly)
        point_at_hooks(variables)

    def start(self) -> None:
        recorder, reporter, settings = _recorder(), benchmark._reporter, _read_settings()
        self._was_recording = not recorder.paused
        if self._was_recording and _has_calls():
            stderr.warn("%%pipeinstr starts a new run. To see what came before it, call benchmark.collect() first.")
        atexit.unregister(_leave_quietly_if_no_calls)
        atexit.register(_leave_quietly_if_no_calls)
        was_auto = recorder.config.auto
        changes = {name: getattr(settings, name) for name in _READ_FOR_EACH_CELL}
        recorder.config = Config(**vars(recorder.config) | changes | {"auto": True})
        if not was_auto:
            add_whole_run_probes(recorder)
            install_adapters(recorder)
            point_at_hooks(self._variables)
        in_full = settings.report == "full"
        reporter.settings = replace(reporter.settings, auto=True, prints_in_full=in_full, batch_size=None)
        benchmark.stop_warmup()  # also resets the workers that an earlier cell started
        recorder.begin_new_run()

    def stop(self) -> None:
        _recorder().rest()

    def finish(self) -> None:
        self.stop()
        reporter = benchmark._reporter
        run = reporter.run()
        views = [STAGES, CALL_TREE] if run.call_tree_view else [STAGES]
        if fingerprint := run.fingerprint():
            print_and_save(run, fingerprint, views, reporter.output_dir, reporter._printed)
        else:
            stderr.write(_NO_CALLS)
        if self._was_recording:
            benchmark.reset()
            benchmark.start_timing()


def _recorder() -> Recorder:
    if benchmark._recorder is None:
        raise RuntimeError("timing is off in this Python")
    return benchmark._recorder


def _has_calls() -> bool:
    return any(top.children for shard in benchmark._reporter.run().shards for top in shard.trees.values())


def _leave_quietly() -> None:
    """Takes the place of the report at exit, which would also write over the latest cell's files."""
    benchmark.reset()
    benchmark._reporter.report_for_workers()  # they have nothing to report now, so this only tidies up


def _leave_quietly_if_no_calls() -> None:
    if not _has_calls():
        _leave_quietly()


def _hide_launch() -> None:
    """Or a timed program that the notebook starts would leave its report to us. Forked workers need no variable."""
    os.environ.pop(LAUNCH_VARIABLE, None)


def _read_settings() -> Config:
    config, mistakes = read_config(os.environ)
    for mistake in mistakes:
        stderr.warn(f"{mistake}. It is ignored.")
    return config
