"""What the entry point `batch` says of a batcher: how large its batches were, and how busy it was."""

from __future__ import annotations

from collections import Counter

from pipeinstr.analysis.entries.pipelines import Pipeline
from pipeinstr.analysis.processes import parts_by_process, wall_ns
from pipeinstr.model.histogram import Histogram, bucket_floor
from pipeinstr.model.run import Run


def size_counts(sizes: Histogram, most: int = 16) -> list[tuple[str, int]]:
    """The number of batches of each size, smallest first. Past `most` sizes, they are grouped by powers of two."""
    counts: Counter[tuple[int, int]] = Counter()
    for bucket, count in sizes.buckets.items():
        low, high = bucket_floor(bucket), bucket_floor(bucket + 1) - 1
        if len(sizes.buckets) > most and low:
            low, high = 1 << (low.bit_length() - 1), (1 << low.bit_length()) - 1
        counts[max(low, sizes.low), min(high, sizes.high)] += count
    return [(str(low) if low == high else f"{low}-{high}", count) for (low, high), count in sorted(counts.items())]


def busy_share(batch: Pipeline, run: Run) -> float | None:
    """The part of the time from the first batch to the last in which they ran. None for too few to tell."""
    parts = [share.pipeline for share in parts_by_process(batch, run) if share.pipeline.iters > 1]
    available = sum(wall_ns(part) * (part.peak_concurrency or 1) for part in parts)
    return min(sum(part.end_to_end_ns for part in parts) / available, 1) if available else None
