"""Plain data: what a run recorded."""
