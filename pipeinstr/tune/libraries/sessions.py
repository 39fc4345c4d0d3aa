"""onnxruntime's sessions."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from pipeinstr.tune.inputs import Inputs
from pipeinstr.tune.libraries.tensors import TakesArrays
from pipeinstr.tune.outputs import Output
from pipeinstr.tune.skip import Skip


class Session(TakesArrays):
    def parameter_names(self) -> tuple[str, ...]:
        return "output_names", "input_feed", "run_options"

    def is_on_cpu(self) -> bool:
        return set(self.kept.model.get_providers()) <= {"CPUExecutionProvider", "AzureExecutionProvider"}

    def revived(self) -> Any:
        """A session's threads do not outlive a fork, so it is made anew."""
        return self.new_session()

    def new_session(self, threads: int | None = None, source: str | None = None) -> Any:
        """With the program's own options, which are changed in this process alone."""
        old, onnxruntime = self.kept.model, sys.modules["onnxruntime"]
        source = source or old._model_path or old._model_bytes
        if not isinstance(source, bytes) and not os.path.exists(source):
            raise Skip("its model's file is no longer where the program loaded it from")
        options = old._sess_options or onnxruntime.SessionOptions()
        options.optimized_model_filepath, options.enable_profiling = "", False  # both write files
        before = options.intra_op_num_threads
        try:
            options.intra_op_num_threads = before if threads is None else threads
            return onnxruntime.InferenceSession(source, options, providers=old.get_providers())
        finally:
            options.intra_op_num_threads = before

    def written_path(self) -> str:
        """An expression for what the session was made from."""
        path = self.kept.model._model_path
        return repr(os.fsdecode(path)) if path else "model_bytes"

    def has_fixed_size(self, axis: int) -> bool:
        shapes = [one.shape for one in self.kept.model.get_inputs()]
        return any(len(shape) > axis and isinstance(shape[axis], int) for shape in shapes)

    def why_not_joined(self, samples: Sequence[Inputs]) -> str | None:
        if self.has_fixed_size(0):
            return "the model's file fixes the batch size: export it with a dynamic first axis"
        return super().why_not_joined(samples)

    def outputs(self, result: Any, given: Inputs, samples: Sequence[Inputs]) -> list[Output]:
        names = given.named().get("output_names") or [one.name for one in self.kept.model.get_outputs()]
        return super().outputs(dict(zip(names, result, strict=True)), given, samples)
