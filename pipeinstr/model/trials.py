"""What `tune` measured: one remedy, tried on copies of one model call's inputs."""

from __future__ import annotations

from dataclasses import dataclass, field

FASTER, SLOWER, NO_GAIN, FAILED, SKIPPED = "faster", "slower", "no gain", "failed", "skipped"
IDENTICAL, CLOSE, DIFFERENT, UNKNOWN_OUTPUTS = "identical", "close", "different", "unknown"
COMBINED = "combined"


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

    def overall(self, share: float) -> float | None:
        """The gain for an entry point in which the call has this share."""
        return None if not self.gain else 1 / (1 - share + share / self.gain)
