"""torch.profiler: traces of chosen iterations, and profiles of one call."""
