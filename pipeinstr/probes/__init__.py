"""Accelerator timing, torch.profiler traces and memory. Nothing else but opbench imports torch."""
