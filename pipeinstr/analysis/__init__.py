"""Pure functions from a run to rows and notes."""
