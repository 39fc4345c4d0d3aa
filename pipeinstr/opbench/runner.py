"""Runs the registered cases. Benchmark files know it as `benchmark_runner`."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from pipeinstr.common import atomic, stderr
from pipeinstr.common.kineto import silence_kineto
from pipeinstr.launch.metadata import describe_process
from pipeinstr.opbench import measuring
from pipeinstr.opbench.base import ALL_GRADIENTS, NO_GRADIENTS, TorchBenchmarkBase
from pipeinstr.opbench.cases import OperatorCase, registered
from pipeinstr.opbench.csv_log import CsvLog
from pipeinstr.opbench.flags import add_flags
from pipeinstr.opbench.results import Result
from pipeinstr.opbench.selection import names_of, select, variants

__all__ = ["main"]
is_loading_files = False  # `pipeinstr bench` runs the cases itself, once all files are in


def main() -> None:
    """Run what has been registered, with the flags on the command line. Exits with 1 if a case failed."""
    if is_loading_files:
        return
    parser = argparse.ArgumentParser(description="Operator micro-benchmarks.")
    add_flags(parser)
    try:
        code = run_registered(parser.parse_args())
    except (OSError, ValueError) as error:
        parser.exit(2, f"{parser.prog}: {stderr.printable(str(error))}\n")
    if code:
        sys.exit(code)


def run_registered(flags: argparse.Namespace) -> int:
    """List or run the cases that the flags choose, and give the exit code."""
    if flags.use_jit and flags.use_compile:
        raise ValueError("choose one of --use-jit and --use-compile")
    cases = select(registered, flags)
    if flags.list_tests or flags.list_ops:
        _print_names(cases, flags)
        return 0
    silence_kineto()
    _set_threads(flags)
    log = CsvLog(flags.output_csv) if flags.output_csv else None
    results: list[Result] = []
    failures = 0
    for outcome in (outcome for case in cases for outcome in _outcomes(case, flags)):
        if isinstance(outcome, str):
            failures += 1
            stderr.write(f"{stderr.printable(outcome)}\n")
            continue
        results.append(outcome)
        if flags.report_aibench:
            _print(*outcome.aibench_lines())
        else:
            _print(outcome.console_line())
        if log is not None:
            log.append(outcome.csv_row())
        _write_json(results, flags)
    if not results:
        _write_json(results, flags)
    return 1 if failures else 0


def _print_names(cases: list[OperatorCase], flags: argparse.Namespace) -> None:
    if flags.list_tests:
        names = [name for case in cases for name in names_of(case)]
    else:
        names = [case.module_name for case in cases]
    if not flags.list_ops:
        names = [name for name in names if _is_asked_for(name, flags)]
    _print(*dict.fromkeys(names))


def _is_asked_for(name: str, flags: argparse.Namespace) -> bool:
    return flags.test_name in (None, name)


def _outcomes(case: OperatorCase, flags: argparse.Namespace) -> Iterator[Result | str]:
    """For each variant, its result or what went wrong. Only one variant's inputs exist at a time."""
    pending: list[int | None] = [None]
    module: Any
    for variant in pending:
        name = case.name(variant, case.evident_name or case.benchmark.__name__)
        try:
            module = case.build((variant or ALL_GRADIENTS) if case.backward else NO_GRADIENTS)
            if case.backward and variant is None:  # building it has shown which variants there are
                variant, *others = variants(module._auto_sets)
                pending += [other for other in others if _is_asked_for(case.name(other, module.module_name()), flags)]
            name = case.name(variant, module.module_name())
            if _is_asked_for(name, flags):
                yield _measure(case, module, name, flags)
        except Exception as error:
            yield f"{name} failed: {type(error).__name__}: {' '.join(str(error).split())[:300]}"
        module = None


def _runtime_of(flags: argparse.Namespace) -> str:
    if flags.use_jit:
        return "JIT"
    return "Compile" if flags.use_compile else "Eager"


def _measure(case: OperatorCase, module: TorchBenchmarkBase, name: str, flags: argparse.Namespace) -> Result:
    runtime = _runtime_of(flags)
    step, devices = measuring.prepare(module, case.backward, runtime)
    runs, iterations = measuring.latencies_us(partial(measuring.seconds_for, step, devices), flags)
    process = describe_process()
    if devices:
        device, arch = devices[0].type, next(iter(process.devices), "")
    else:
        device, arch = "cpu", process.cpu
    peak = measuring.peak_kb(step, devices)
    return Result(case, name, module.module_name(), runtime, device, arch, runs, iterations, peak)


def _set_threads(flags: argparse.Namespace) -> None:
    for variable, count in (("MKL_NUM_THREADS", flags.mkl_num_threads), ("OMP_NUM_THREADS", flags.omp_num_threads)):
        if count:
            os.environ[variable] = str(count)
            torch.set_num_threads(count)


def _write_json(results: list[Result], flags: argparse.Namespace) -> None:
    def write(path: Path, records: list[dict[str, Any]]) -> None:
        atomic.write_text(path, json.dumps(records, indent=1) + "\n")

    if flags.output_json:
        write(flags.output_json, [result.json_record() for result in results])
    if flags.output_json_for_dashboard:
        records = [record for result in results for record in result.dashboard_records(flags.benchmark_name)]
        write(flags.output_json_for_dashboard, records)


def _print(*lines: str) -> None:
    print(*map(stderr.printable, lines), sep="\n", flush=True)
