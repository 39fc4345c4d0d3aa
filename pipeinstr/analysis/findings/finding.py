"""What a rule gives."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from pipeinstr.analysis.costs import Cost
from pipeinstr.model.labels import INFERENCE

_MATTERS, _EXPLAINS = 0.02, 0.25


@dataclass(frozen=True)
class FindingKind:
    code: str  # as users see it
    _: KW_ONLY
    always_matters: bool = False  # it changes the results or the figures, however little time it takes
    slows_the_model: str = ""  # a short sentence on how, if so. It is to be mended before looking for a faster one
    is_about_its_row: bool = False  # it says why the row at its location is slow
    needs_stages: bool = True  # it makes no sense beside the call-tree view alone
    likely_saves: float = 1  # the part of its share that its remedy tends to save. It is a guess, and only orders them
    trial: str | None = None  # the code of the trial that measures its remedy


@dataclass(frozen=True)
class Finding:
    kind: FindingKind
    _: KW_ONLY
    subject: str  # the name of the operation, row or process that it is about
    seen: str  # whole sentences on what was seen, with its size
    remedy: str  # whole sentences on what to change. Empty where no advice is safe
    share: float | None  # of End-to-End that it concerns
    location: str | None
    entry: str = ""  # the name of the entry point that it was found in
    row_location: str | None = None  # of the row that it explains, where that is another line
    saving: float | None = None  # of End-to-End, where the rule or a trial knows more than the kind
    gain: float | None = None  # that its trial measured, for the entry point

    @property
    def likely_saving(self) -> float:
        """What orders the findings. It is never shown."""
        return (self.share or 0) * self.kind.likely_saves if self.saving is None else self.saving

    @property
    def text(self) -> str:
        return f"{self.seen} {self.remedy}".rstrip()

    @property
    def matters(self) -> bool:
        """Whether a brief report has room for it."""
        if self.gain is not None and not self.remedy:  # its trial has shown that there is nothing to do
            return False
        return self.kind.always_matters or (self.share or 0) >= _MATTERS

    def explains(self, cost: Cost) -> bool:
        """Whether its remedy is the next step, when `cost` is the largest."""
        if (self.share or 0) < _EXPLAINS or not self.remedy:
            return False
        if self.kind.slows_the_model:
            return cost.stage == INFERENCE
        return self.kind.is_about_its_row and (self.row_location or self.location) == cost.location

    def as_dict(self) -> dict[str, Any]:
        return {
            "code": self.kind.code,
            "text": self.text,
            "share": self.share,
            "location": self.location,
            "remedy": self.kind.trial,
            "gain": self.gain,
        }
