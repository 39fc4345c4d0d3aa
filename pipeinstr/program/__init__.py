"""Captures what lies around the timed calls: where each is made from, the gaps between them, and their samples."""
