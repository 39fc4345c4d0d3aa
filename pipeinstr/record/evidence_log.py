"""The evidence of one process, in bounded memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pipeinstr.model.evidence import Evidence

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
    oldest = next((key for key, piece in list(kept.items()) if piece.is_disposable), None)
    return oldest is not None and kept.pop(oldest, None) is not None
