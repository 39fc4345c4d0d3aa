"""A log-linear histogram of integer nanoseconds: bounded in size, merged by adding."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass, field

# 64 buckets an octave put a bucket's middle within 0.8% of every value in it.
_OCTAVE_BITS = 6


def bucket_of(value: int) -> int:
    shift = max(value.bit_length() - _OCTAVE_BITS - 1, 0)
    return (shift << _OCTAVE_BITS) + (value >> shift)


def bucket_floor(bucket: int) -> int:
    """The smallest value in a bucket."""
    shift = max((bucket >> _OCTAVE_BITS) - 1, 0)
    return (bucket - (shift << _OCTAVE_BITS)) << shift


@dataclass(slots=True)
class Histogram:
    """Count, sum, minimum and maximum are exact."""

    count: int = 0
    total: int = 0
    low: int = 0
    high: int = 0
    buckets: dict[int, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.count > 0

    @classmethod
    def of(cls, values: list[int]) -> Histogram:
        if not values:
            return cls()
        # Sorting once and bisecting per bucket is several times faster than bucketing each value.
        values = sorted(values)
        buckets = {}
        position = 0
        while position < len(values):
            bucket = bucket_of(values[position])
            following = bisect_left(values, bucket_floor(bucket + 1), position + 1)
            buckets[bucket] = following - position
            position = following
        return cls(len(values), sum(values), values[0], values[-1], buckets)

    def add(self, value: int) -> None:
        self._widen(1, value, value, value)
        bucket = bucket_of(value)
        self.buckets[bucket] = self.buckets.get(bucket, 0) + 1

    def merge(self, other: Histogram) -> None:
        if other.count:
            self._widen(other.count, other.total, other.low, other.high)
            for bucket, count in other.buckets.items():
                self.buckets[bucket] = self.buckets.get(bucket, 0) + count

    def percentile(self, percent: int) -> int | None:
        """The nearest-rank percentile, or None if there are no values."""
        if not self.count:
            return None
        rank = -(-self.count * percent // 100)
        if rank <= 1:
            return self.low
        if rank < self.count:
            for bucket in sorted(self.buckets):
                rank -= self.buckets[bucket]
                if rank <= 0:
                    middle = (bucket_floor(bucket) + bucket_floor(bucket + 1)) // 2
                    return min(max(middle, self.low), self.high)
        return self.high

    def _widen(self, count: int, total: int, low: int, high: int) -> None:
        if low < self.low or not self.count:
            self.low = low
        if high > self.high:
            self.high = high
        self.count += count
        self.total += total
