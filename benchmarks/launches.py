"""What the benchmarks that launch programs have in common."""

import os


def environment(**variables):
    """The shell's, without its settings for pipeinstr. One thread each, since an idle OpenMP pool spins."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("INFER_BENCHMARK")}
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # or each launch would compile pipeinstr again
    return inherited | {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"} | variables


def in_turn(modes, round_number):
    """Every other round runs backwards, so that no mode gains from its place."""
    return list(reversed(modes)) if round_number % 2 else list(modes)
