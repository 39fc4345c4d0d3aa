"""What `tune` measured: one remedy, tried on copies of one model call's inputs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

FASTER, SLOWER, NO_GAIN, FAILED, SKIPPED = "faster", "slower", "no gain", "failed", "skipped"
IDENTICAL, CLOSE, DIFFERENT, UNKNOWN_OUTPUTS = "identical", "close", "different", "unknown"
COMBINED = "combined"
ALL_IN_USE = "every remedy that could apply is in use already"


@dataclass(slots=True)
class Trial:
    code: str = ""
    operation: str = ""  # the name of the outermost call that was replayed
    location: str = ""  # the user's line that makes it
    status: str = SKIPPED
    reason: str | None = None  # why it failed or was skipped
    gain: float | None = None  # how many times as fast the call is for each input, with its 95% interval
    gain_low: float | None = None
    gain_high: float | None = None
    outputs: str | None = None
    error: float | None = None
    labels_changed: float | None = None
    setup_s: float | None = None
    change: str | None = None
    parts: list[str] = field(default_factory=list)
    summary: str = ""  # a few words, with the settings that won
    calls: int = 0  # that were replayed
    is_cut_short: bool = False  # it was skipped for the budget or Ctrl-C, or is a set that others might have joined
    was_machine_busy: bool = False  # other programs took much of the cores meanwhile
    repays_setup: bool = True  # False if each start of the program would lose more than the run gains

    @property
    def changes_results(self) -> bool:
        return self.outputs == DIFFERENT

    @property
    def is_recommended(self) -> bool:
        return self.status == FASTER and self.outputs in (IDENTICAL, CLOSE) and self.repays_setup

    def as_combined(self) -> Trial:
        """As the best set, which may be one remedy alone."""
        return replace(self, code=COMBINED, parts=self.parts or [self.code])

    def overall(self, share: float) -> float | None:
        """The gain for an entry point in which the call has this share."""
        return None if not self.gain else 1 / (1 - share + share / self.gain)
