"""The evidence of one process, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pipeinstr.model.evidence import Evidence, Loads

_MAX_OF_A_KIND = 200


class EvidenceLog:
    """Any thread may add to it. There is no lock, so each change is a single step."""

    def __init__(self) -> None:
        self.changes = 0  # that are worth writing down
        self._by_kind: dict[str, dict[tuple[Any, ...], Evidence]] = {}

    def add(self, piece: Evidence) -> bool:
        """Whether that is news."""
        kept = self._by_kind.setdefault(piece.kind, {})
        known = kept.get(piece.key)
        if known is None and not _make_room(kept):
            return False
        kept[piece.key] = latest = piece if known is None else known.followed_by(piece)
        if latest == known or latest.is_disposable:
            return False
        self.changes += 1
        return True

    def pieces(self) -> list[Evidence]:
        return [piece for kept in list(self._by_kind.values()) for piece in list(kept.values())]

    def keep_only(self, still_holds: Callable[[Evidence], bool]) -> None:
        pieces, self._by_kind = self.pieces(), {}
        for piece in filter(still_holds, pieces):
            self.add(piece)


def _make_room(kept: dict[tuple[Any, ...], Evidence]) -> bool:
    if len(kept) < _MAX_OF_A_KIND:
        return True
    # Only loads make way, the rarest first. The newer half is spared, since it has had no time to be repeated.
    older_half = list(kept.items())[: _MAX_OF_A_KIND // 2]
    counts = {key: piece.count for key, piece in older_half if isinstance(piece, Loads)}
    if not counts:
        return False
    rarest = min(counts, key=counts.__getitem__)
    return kept.pop(rarest, None) is not None
