"""Plain torch: the outermost call of a module, or of a method that only runs its network, is inference.

INFER_BENCHMARK_LAYERS times the modules inside it.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple

from pipeinstr.adapters.batch_sizes import batch_of
from pipeinstr.adapters.model_names import ModelName, ModelNames
from pipeinstr.adapters.torch.dynamo import dynamo_callback_getter, hide_from_dynamo
from pipeinstr.adapters.torch.evidence import ModelCalls
from pipeinstr.adapters.torch.method_kinds import has_tensor, only_runs_network
from pipeinstr.adapters.torch.methods import MethodWatcher
from pipeinstr.adapters.torch.scope import QUIET, Scope, current_scope, modules_untimed
from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.hooks.untimed_calls import around
from pipeinstr.instrument import compile_guard, torch_modules
from pipeinstr.instrument.decoration import decoration_of, wrap
from pipeinstr.instrument.sites import Options, location_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.roles import Form, Role
from pipeinstr.record.core import Span
from pipeinstr.record.recorder import Recorder

_TARGET = "torch.nn.Module.__call__"
_TRANSFORM_PACKAGES = ("torch.nn.modules", "torchvision.transforms", "torchaudio.transforms", "timm.data", "kornia")
_TRANSFORM_WORDS = ("normaliz", "resize", "crop", "totensor", "augment", "process", "resample", "spectrogram", "nms")


class _Plan(NamedTuple):
    """What to call for a module, and how to treat the calls inside it."""

    call: Function
    inside: Scope


_NO_PLANS: dict[object, _Plan] = {}
_MAX_PLANS = 100  # for each module


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    calls = _ModuleCalls(recorder)
    is_eager = _test_for_eager_mode()
    call = Patch("torch.nn:Module.__call__", partial(_timing_modules, calls, is_eager), in_subclasses=False)
    watcher = MethodWatcher(current_scope.get, is_eager, calls.run_method)
    return [
        (call, *watcher.module_patches()),
        watcher.dynamo_patch(),
        # These must get a module's own methods: TorchScript reads their closures, and the file that `forward` is in
        # tells torch.compile where to start.
        around("torch.jit._recursive:create_script_module", modules_untimed),
        around("torch._dynamo.eval_frame:OptimizedModule._initialize", modules_untimed),
    ]


def _test_for_eager_mode() -> Callable[[], bool]:
    """A function that says whether this thread runs torch code, and neither compiles nor traces it."""
    under_dynamo = dynamo_callback_getter()

    def is_eager() -> bool:
        return not (under_dynamo() or compile_guard.guard.is_tracing())

    hide_from_dynamo(is_eager)
    return is_eager


def _timing_modules(calls: _ModuleCalls, is_eager: Callable[[], bool], original: Function, _: Placement) -> Function:
    compiling = sys.modules["torch"].compiler.is_dynamo_compiling
    is_stock = original.__code__.co_names == ("_compiled_call_impl", "_call_impl")
    calls.original = original

    class Eager:
        """For a module that compiled code builds, dynamo takes only functions and classes in a closure."""

        get_scope, quiet, run = current_scope.get, QUIET, calls.run
        is_active = staticmethod(is_eager)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not compiling():
            if Eager.get_scope() is Eager.quiet:
                # Every layer of a model comes this way, so it takes the place of torch's own frame.
                if is_stock and self._compiled_call_impl is None:
                    return self._call_impl(*args, **kwargs)
            elif Eager.is_active():
                return Eager.run(self, args, kwargs)
        return original(self, *args, **kwargs)

    patched = disguise(call, original)
    # Or dynamo would start every compiled model at this one frame, and give up after eight.
    hide_from_dynamo(patched)
    return patched


class _ModuleCalls:
    """Runs the calls of modules and their methods, each timed or not as its place calls for."""

    original: Function  # torch's own `Module.__call__`

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._evidence = ModelCalls(recorder, sys.modules["torch"])
        self._timed: dict[tuple[str, type, str | None, Function], Function] = {}
        self._names = ModelNames()
        self._described: dict[int, tuple[ModelName, bool]] = {}
        self._runs_network: dict[int, dict[Function, bool]] = {}  # by module, then by method
        self._usual_plans: dict[int, dict[object, _Plan]] = {}  # by module, then by the caller's path
        recorder.forgetters += self._usual_plans.clear, self._timed.clear, self._runs_network.clear

    def run(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        recorder, scope = self._recorder, current_scope.get()
        parent = recorder.current_span()
        under = None if parent is None else parent.path
        plan = self._usual_plans.get(id(module), _NO_PLANS).get(under) if scope is None else None
        if plan is None or _is_fx_tracing() or recorder.rests_since is not None:
            plan = recorder.as_own_time(self._find_plan, module, scope, under)
        try:
            current_scope.set(plan.inside)
            result = plan.call(module, *args, **kwargs) if kwargs else plan.call(module, *args)
        finally:
            current_scope.set(scope)
        if scope is None or not scope.levels_left:
            self._evidence.look(module, args, kwargs, result)
        return result

    def _find_plan(self, module: Any, scope: Scope | None, under: object) -> _Plan:
        """Outside any model, the plan depends only on the module and on the path of the call that it is made in."""
        if self._recorder.rests_since is None and not _is_fx_tracing():
            with noting_misfit(self._recorder, _TARGET):
                plan = self._plan(module, scope)
                if scope is None and not self._recorder.config.layers:  # which may be replaced between calls
                    self._remember(module, under, plan)
                return plan
        return _Plan(self.original, QUIET)

    def _remember(self, module: Any, under: object, plan: _Plan) -> None:
        if id(module) not in self._usual_plans:
            weakref.finalize(module, self._usual_plans.pop, id(module), None).atexit = False
        plans = self._usual_plans.setdefault(id(module), {})
        if len(plans) >= _MAX_PLANS:
            plans.clear()
        plans[under] = plan

    def run_method(self, name: str, method: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = None
        if (
            self._recorder.rests_since is None
            and current_scope.get() is None
            and args
            and torch_modules.is_module(type(args[0]))
        ):
            with noting_misfit(self._recorder, _TARGET):
                call, inner = self._recorder.as_own_time(self._plan_method, name, method, args, kwargs)
        if call is None:
            return method(*args, **kwargs)
        try:
            current_scope.set(inner)
            result = call(*args, **kwargs)
        finally:
            current_scope.set(None)
        self._evidence.look(args[0], args[1:], kwargs, result)
        return result

    def _plan_method(
        self, method_name: str, method: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Function | None, Scope]:
        """None leaves the rows to the modules that the method calls."""
        module = args[0]
        parent = self._recorder.current_span()
        is_forward = method_name == "forward"
        is_part_of_step = parent is not None and (parent.path.is_staged or parent.path.role is Role.LOADING)
        if is_part_of_step or _is_fx_tracing():
            return None, QUIET
        if not is_forward and not (has_tensor([*args[1:], kwargs]) and self._only_runs_network(module, method)):
            return None, QUIET
        model_name, is_model = self._describe(module)
        name = model_name.text(None if is_forward else method_name)
        inside = _inside(module, self._recorder.config.layers)
        if decoration_of(method, self._recorder) or _is_named(parent, name):
            return method, inside
        stage = INFERENCE if is_model else None
        return self._wrapped(
            method, method, name, type(module), stage, with_items=True, method_name=method_name
        ), inside

    def _only_runs_network(self, module: Any, method: Any) -> bool:
        if id(module) not in self._runs_network:
            self._runs_network[id(module)] = {}
            weakref.finalize(module, self._runs_network.pop, id(module), None).atexit = False
        answers = self._runs_network[id(module)]
        if method not in answers:
            answers[method] = False
            with ignoring(Exception):  # odd objects among its attributes are no misfit of torch's
                answers[method] = only_runs_network(module, method)
        return answers[method]

    def _plan(self, module: Any, scope: Scope | None) -> _Plan:
        if scope is not None and scope.levels_left:  # it is a layer
            name = scope.layer_names.get(id(module), type(module).__name__)
            call = self._timed_call(module, name, None, with_items=False)
            return _Plan(call, _inside(module, scope.levels_left - 1))
        parent = self._recorder.current_span()
        if parent is not None and parent.path.role is Role.LOADING:
            return _Plan(self.original, QUIET)
        levels = self._recorder.config.layers
        namer = None if scope is None else scope.name_outermost
        is_staged = parent is not None and parent.path.is_staged
        if is_staged and not levels and namer is None:
            return _Plan(self.original, QUIET)
        model_name, is_model = self._describe(module)
        given_name = None if namer is None else namer(module)
        name = given_name or model_name.text()
        inside = _inside(module, levels)
        if _is_named(parent, name):
            return _Plan(self.original, inside)
        stage = INFERENCE if is_model and not is_staged else None
        return _Plan(self._timed_call(module, name, stage, with_items=True), inside)

    def _timed_call(self, module: Any, name: str, stage: str | None, with_items: bool) -> Function:
        cls: Any = type(module)
        forward = getattr(cls, "forward", None) if not _is_scripted(module) else None
        by_user = (cls.__call__, forward)
        if torch_modules.is_marked(module) or any(decoration_of(function, self._recorder) for function in by_user):
            return self.original
        return self._wrapped(self.original, forward, name, cls, stage, with_items)

    def _wrapped(
        self,
        target: Function,
        located_at: Any,
        name: str,
        cls: type,
        stage: str | None,
        with_items: bool,
        method_name: str = "__call__",
    ) -> Function:
        key = name, cls, stage, target
        if key not in self._timed:
            options = Options(
                name, stage=stage, items=_batch_size if with_items else None, is_automatic=True, form=Form.HOOK
            )
            keeper, prepare = self._recorder.keeper, None
            if keeper is not None and stage == INFERENCE:
                prepare = keeper.watching(_TARGET, method_name, None)
            self._timed[key] = wrap(self._recorder, target, options, location_of(located_at), prepare)
        return self._timed[key]

    def _describe(self, module: Any) -> tuple[ModelName, bool]:
        """Its name, and whether it is a model rather than a transform."""
        if id(module) not in self._described:
            inner = getattr(module, "_orig_mod", module)
            weights = sum(torch_modules.size_of(parameter) for parameter in inner.parameters())
            is_model = bool(weights) or not _is_transform(inner)
            base = inner.original_name if _is_scripted(inner) else type(inner).__name__
            if is_model:
                name = self._names.by_instance(module, base, weights)
            else:
                name = self._names.by_instance(module, base, weights, twins=1)
            self._described[id(module)] = name, is_model
            weakref.finalize(module, self._described.pop, id(module), None).atexit = False
        return self._described[id(module)]


def _is_named(span: Span | None, name: str) -> bool:
    return span is not None and span.site.op.name == name


def _inside(module: Any, levels: int) -> Scope:
    """The scope for the calls inside a module, of which `levels` levels get rows."""
    if not levels:
        return QUIET
    names: dict[int, str] = {}
    pending = list(module.named_children())
    for name, child in pending:
        names.setdefault(id(child), name)
        if not _is_scripted(child) and type(child).forward.__name__ == "_forward_unimplemented":  # a ModuleList, say
            pending += [(f"{name}.{key}", member) for key, member in child.named_children()]
    return Scope(levels, names)


def _is_transform(module: Any) -> bool:
    """For a module without weights: whether it is a library's, or named like a step around a model."""
    is_a_librarys = all(type(part).__module__.startswith(_TRANSFORM_PACKAGES) for part in module.modules())
    return is_a_librarys or any(word in type(module).__name__.lower() for word in _TRANSFORM_WORDS)


def _is_fx_tracing() -> bool:
    tracer = sys.modules.get("torch.fx._symbolic_trace")
    return tracer is not None and getattr(tracer, "_is_fx_tracing_flag", False)


def _is_scripted(module: Any) -> bool:
    return type(module).__module__.startswith("torch.jit")


def _batch_size(module: Any, /, *args: Any, **kwargs: Any) -> int:
    shape: Any = getattr(args[0], "shape", ()) if args else ()
    if len(shape) == 3 and getattr(module, "batch_first", True) is False:
        return int(shape[1])
    if isinstance(shape, tuple) and len(shape) > 1 and shape[0]:  # as `batch_of` would say, and far sooner
        return int(shape[0])
    if len(shape) == 1 and str(getattr(args[0], "dtype", "")).startswith("torch.int"):  # ids, as of users or items
        return int(shape[0]) or 1
    return batch_of([*args, kwargs]) or 1
