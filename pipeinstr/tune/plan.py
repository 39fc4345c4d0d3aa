"""What is known of one call before its trials. It holds plain values, since it passes between processes."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Plan:
    call: int  # its place among the kept calls
    budget_s: float  # its part of the whole budget
    # From the run:
    began_ns: int = 0  # in Unix time
    total_s: float = 0  # that the program spent in these calls
    fastest_s: float = 0
    is_service: bool = False
    why_no_batches: str | None = None
    is_concurrent: bool = False
    remedies: list[str] = field(default_factory=list)  # the codes to try, in order
    slow_remedies: list[str] = field(default_factory=list)  # those of them that are slow to set up
    skipped: dict[str, str] = field(default_factory=dict)  # why, by code
    # From replaying it unchanged:
    refusal: str | None = None  # why nothing can be tried
    samples: int | None = None  # how many of the kept calls there is time for
    list_length: int | None = None  # the same for the inputs in each
    pass_s: float = 0  # to replay those once
    repeats_itself: bool = True
    keeps_state: bool = False  # it does not repeat itself even from the same random state
