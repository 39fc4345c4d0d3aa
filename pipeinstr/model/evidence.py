"""What was seen of how the program uses its models. Findings are rules over this and the figures."""

from __future__ import annotations

from dataclasses import dataclass

# Seen on a few of a model's calls. The subject is the model's class. For the first two and INDEPENDENT_PASSES, an
# amount of 1 says that the opposite was seen.
GRADIENTS = "gradients"  # its output needs a gradient
TRAINING_MODE = "training mode"  # the detail names a layer that this changes
SLOW_DTYPE = "slow dtype"
NO_KV_CACHE = "no kv cache"
THREADS = "threads"  # the subject is the runtime, and the amount its threads
# Seen of the program.
BACKWARD = "backward"
INDEPENDENT_PASSES = "independent passes"  # the call is in a loop over inputs, and none depends on an earlier result
# These add up, and start again at a reset.
LOADS = "loads"  # the detail is a hash of what was loaded
RECOMPILES, RECOMPILE_NS, GC_NS = "recompiles", "recompile ns", "gc ns"
SUMS = (LOADS, RECOMPILES, RECOMPILE_NS, GC_NS)


@dataclass(slots=True)
class Evidence:
    kind: str = ""
    operation: str = ""  # the name of the outermost operation that it was seen in
    subject: str = ""
    detail: str = ""
    amount: int = 0
