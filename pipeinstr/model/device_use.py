"""What one trace shows of how the host kept a device at work. It is saved in the run, for the findings."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DeviceUse:
    span_ns: int = 0  # from the first device event to the last
    busy_ns: int = 0  # the union of the device events
    kernels: int = 0
    median_kernel_ns: int = 0
    launch_gaps_ns: int = 0  # short idle times that ended with the launch of one more kernel
    # Of the calls in which the host waited most. Only a wait between two of a call's kernels counts.
    waiting_call: str = ""  # their name. It is empty for a trace that marks no calls
    waiting_calls: int = 0
    is_waiting_call_a_model: bool = False
    waits: int = 0
    kernels_between_waits: int = 0  # the median
    wait_gaps_ns: int = 0  # short idle times that followed those waits
    waiting_operator: str = ""  # that waited most often
    # Copies to the device from memory that is not pinned:
    pageable_copies: int = 0
    pageable_bytes: int = 0
    large_pageable_ns: int = 0

    @property
    def busy(self) -> float | None:
        return self.busy_ns / self.span_ns if self.span_ns else None
