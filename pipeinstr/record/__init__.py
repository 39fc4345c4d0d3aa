"""Capture: live spans in, call trees out. Knows nothing of stages or tables."""
