"""Tells a memory recording which layer of a model is running."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from threading import get_ident
from typing import Any


@contextmanager
def marking_layers(torch: Any, model: Any, mark: Callable[[str], AbstractContextManager[Any]]) -> Iterator[None]:
    """Each module that this thread calls runs inside `mark(its name)`. Compiled and scripted code hides its modules."""
    modules = dict(model.named_modules()) if isinstance(model, torch.nn.Module) else {}
    compiled = getattr(sys.modules.get("torch._dynamo.eval_frame"), "OptimizedModule", ())
    if any(isinstance(module, compiled) for module in modules.values()):  # hooks may make it compile again
        yield
        return
    names = {id(module): name for name, module in modules.items()}
    thread = get_ident()
    running: list[ExitStack] = []

    def enter(module: object, _: object) -> None:
        if not torch.compiler.is_compiling() and get_ident() == thread:
            name, kind = names.get(id(module)), type(module).__name__
            running.append(ExitStack())
            running[-1].enter_context(mark(f"{name} ({kind})" if name else kind))

    def leave(*_: object) -> None:
        if not torch.compiler.is_compiling() and get_ident() == thread and running:
            running.pop().close()

    # A hook on a module itself would take a transformer layer off its fast path, and so change what it allocates.
    hooks = torch.nn.modules.module
    with (
        hooks.register_module_forward_pre_hook(enter),
        hooks.register_module_forward_hook(leave, always_call=True),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", ".* when there are global hooks")  # from a compiled module in a function
        try:
            yield
        finally:
            while running:
                running.pop().close()
