"""How lists, counts, times and shares are written in a sentence."""

from __future__ import annotations

from collections.abc import Iterable

from pipeinstr.analysis.entries.pipelines import NS_PER_MS

# Not "other", which in a stage table means something else.
WALL_WORDS = {"imports": "imports", "loading": "loading", "work": "work", "idle": "idle", "other": "the rest"}


def listed(names: Iterable[str], most: int = 5) -> str:
    distinct = list(dict.fromkeys(names))
    more = len(distinct) - most
    return ", ".join(distinct[:most]) + (f" and {more:,} more" if more > 0 else "")


def counted(number: float, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(time_ns: float) -> str:
    value, unit = (time_ns / 1e9, "s") if time_ns >= 1e9 else (time_ns / NS_PER_MS, "ms")
    return f"{value:,.0f} {unit}" if value >= 99.95 else f"{value:.3g} {unit}"


def times(gain: float) -> str:
    if gain >= 9.95:
        return f"{gain:,.0f}x"
    return f"{gain:.2f}x" if gain < 1.2 else f"{gain:.1f}x"


def percent(share: float) -> str:
    if 0 < share < 0.005:
        return "under 1%"
    if 0.995 <= share < 1:
        return "over 99%"
    return f"{share:.0%}"
