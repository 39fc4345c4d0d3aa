"""What the live page says of how recent its figures are."""

from __future__ import annotations

from pipeinstr.analysis.over_time import utc
from pipeinstr.model.run import Run


def freshness(run: Run | None, read_ns: int, is_running: bool) -> str:
    """It has times of day and no ages, which would become false on a page that is left open."""
    sentences = [f"Read at {utc(read_ns)} UTC."]
    if run is None:
        return sentences[0]
    if not is_running:
        sentences.append("The program is no longer recording.")
    roots = [root for shard in run.shards for top in shard.trees.values() for root in top.children]
    ended_ns = max((root.ended_ns for root in roots), default=0)
    if ended_ns:
        sentences.append(f"Its latest timed call ended at {utc(ended_ns, read_ns)}.")
    return " ".join(sentences)
