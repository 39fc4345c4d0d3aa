"""What each file in `remedies/` defines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pipeinstr.tune.skip import Skip

if TYPE_CHECKING:
    from pipeinstr.tune.replay import Replay
    from pipeinstr.tune.variant import Variant

CPU, GPU = "cpu", "gpu"


@dataclass(frozen=True)
class Remedy:
    code: str
    # The settings to choose from, the most modest first. None at all if it does not apply or is in use already.
    # It raises Skip if the user should hear why it is not tried.
    settings: Callable[[Replay], Sequence[Any]]
    # Gives the variant with the remedy and its lines added. The variant that it was given must stay as it is.
    apply: Callable[[Variant, Any], Variant]
    loses_precision: bool = False  # a few unchanged labels or tokens then say little of the others
    is_slow_to_set_up: bool = False  # it is tried after the quick ones have been combined
    depends_on_others: bool = False  # it may help in a set though it does not alone, or the other way round
    replaces: tuple[str, ...] = ()  # the remedies that cannot be in one set with it
    runs_on: tuple[str, ...] = (CPU,)


def require(*packages: str) -> None:
    missing = [package for package in packages if find_spec(package) is None]
    if missing:
        raise Skip(f"it needs: pip install {' '.join(missing)}")
