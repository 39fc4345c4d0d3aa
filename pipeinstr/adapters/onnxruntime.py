"""onnxruntime: a row for each model, named after its file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from pipeinstr.adapters.batch_sizes import batch_of, token_counts
from pipeinstr.adapters.loading import constructor
from pipeinstr.adapters.model_names import ModelNames
from pipeinstr.adapters.onnx_evidence import Sessions
from pipeinstr.adapters.onnx_providers import provider_patches
from pipeinstr.hooks.call import Call
from pipeinstr.hooks.misfits import noting_misfit
from pipeinstr.hooks.patch import Patch, Patches, Placement
from pipeinstr.hooks.timed_calls import timed
from pipeinstr.hooks.untimed_calls import around
from pipeinstr.instrument.sites import Options, Site, location_of
from pipeinstr.instrument.wrappers import Function, disguise
from pipeinstr.model.labels import INFERENCE
from pipeinstr.model.roles import Form
from pipeinstr.record.core import Span
from pipeinstr.record.mirrors import RAISED, RETURNED
from pipeinstr.record.recorder import Recorder

_MODULE = "onnxruntime.capi.onnxruntime_inference_collection"
_SESSION = f"{_MODULE}:Session"
_RUN_ASYNC = f"{_SESSION}.run_async"
_bound: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()  # the shapes of each IOBinding's inputs
_sessions = Sessions()
_names = ModelNames()


def _name(session: Any, /, *_: Any, **__: Any) -> str:
    path = getattr(session, "_model_path", None)
    if path:
        return _names.by_source(os.path.basename(os.fsdecode(path)), path).text()
    return _names.by_source("ONNX model", hash(getattr(session, "_model_bytes", None))).text()


def _argument(args: tuple[Any, ...], kwargs: dict[str, Any], at: int, name: str) -> Any:
    return args[at] if len(args) > at else kwargs.get(name)


def _feed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return _argument(args, kwargs, 2, "input_feed")


def _batch(feed: Any) -> int:
    """`feed` has an input for each name: an array, or an OrtValue, whose shape is a method."""
    if not isinstance(feed, Mapping):
        return 1  # onnxruntime will say what is wrong with it
    return batch_of(feed) or batch_of({name: _shaped(value) for name, value in feed.items()}) or 1


def _shaped(value: Any) -> SimpleNamespace:
    """Only the shape, so that no input is kept alive."""
    shape = getattr(value, "shape", ())
    if callable(shape):
        shape = shape() if value.is_tensor() else ()
    return SimpleNamespace(shape=tuple(shape))


def _binding(method: str, parameter: str, at: int, shaped: Callable[[Any], Any] = _shaped) -> Patch:
    """An IOBinding does not tell what was bound to it, so its inputs are noticed as they are bound."""

    @contextmanager
    def bind(_: Call, binding: Any, /, *args: Any, **kwargs: Any) -> Iterator[Callable[[Any], None]]:
        def remember(_: Any) -> None:
            name, value = _argument(args, kwargs, 0, "name"), _argument(args, kwargs, at, parameter)
            _bound.setdefault(binding, {})[name] = shaped(value)

        yield remember

    return around(f"{_MODULE}:IOBinding.{method}", bind)


@contextmanager
def _clearing(_: Call, binding: Any, /) -> Iterator[Callable[[Any], object]]:
    yield lambda _: _bound.pop(binding, None)


def _vector_feed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names, values = _argument(args, kwargs, 2, "feed_names"), _argument(args, kwargs, 3, "feeds")
    return dict(zip(names or (), values or (), strict=False))


def _bound_feed(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    binding = _argument(args, kwargs, 1, "iobinding")
    return _bound[binding] if binding in _bound else None  # noqa: SIM401, since `get` raises for what is no binding


def _run(method: str, feed: Callable[[tuple[Any, ...], dict[str, Any]], Any], **more: Any) -> Patch:
    return timed(
        f"{_SESSION}.{method}",
        name=_name,
        stage=INFERENCE,
        after=lambda call, _, /, *args, **kwargs: _sessions.look(call, args[0], _name, feed(args, kwargs)),
        items=lambda *args, **kwargs: _batch(feed(args, kwargs)),
        **more,
    )


def _timed_until_callback(run_async: Function, placement: Placement) -> Function:
    """The call returns at once. Its row runs until one of onnxruntime's threads has the result."""
    recorder = placement.recorder
    fitting, location = noting_misfit(recorder, _RUN_ASYNC), location_of(run_async)

    @cache
    def site(name: str) -> Site:
        return Site(recorder, location, Options(name, stage=INFERENCE, is_automatic=True, form=Form.HOOK))

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Span | None:
        with fitting:
            if callable(_argument(args, kwargs, 3, "callback")):
                _sessions.look(Call(recorder), args[0], _name, None)
                return _begin_in_background(site(_name(args[0])), _batch(_feed(args, kwargs)))
        return None

    def run(*args: Any, **kwargs: Any) -> Any:
        if (span := begin(args, kwargs)) is None:
            return run_async(*args, **kwargs)
        callback = _argument(args, kwargs, 3, "callback")

        def finish(outputs: Any, user_data: Any, error: str) -> Any:
            with fitting:
                span.finish(RAISED if error else RETURNED, recorder.clock())
            return callback(outputs, user_data, error)

        try:
            if len(args) > 3:
                return run_async(*args[:3], finish, *args[4:], **kwargs)
            return run_async(*args, **kwargs | {"callback": finish})
        except BaseException:
            span.finish(RAISED, recorder.clock())
            raise

    return disguise(lambda *args, **kwargs: run(*args, **kwargs), run_async)


def _begin_in_background(site: Site, items: int) -> Span | None:
    """A call under the current one, which any thread may finish."""
    recorder = site.recorder
    if recorder.paused or (span := site.open((), {})) is None:
        return None
    span.items = items
    under = recorder.find_top(span) if span.parent is None else span.parent.path
    path = under.children.get(site.key) or recorder.new_path(under, span)
    return span if path is not None and span.begin(span.parent, path, recorder.clock()) else None


def patches(recorder: Recorder, package: ModuleType) -> Patches:
    recorder.forgetters.append(_sessions.forget)
    return [
        _run("run", _feed, counters=lambda _, /, *args, **kwargs: token_counts(_feed(args, kwargs))),
        _run("run_with_ort_values", lambda args, kwargs: _argument(args, kwargs, 2, "input_dict_ort_values")),
        _run("run_with_ortvaluevector", _vector_feed),
        _run("run_with_iobinding", _bound_feed),
        _binding("bind_cpu_input", "arr_on_cpu", 1),
        _binding("bind_ortvalue_input", "ortvalue", 1),
        _binding("bind_input", "shape", 4, lambda shape: SimpleNamespace(shape=tuple(shape))),
        around(f"{_MODULE}:IOBinding.clear_binding_inputs", _clearing),
        Patch(_RUN_ASYNC, _timed_until_callback),
        *provider_patches(),
        constructor("onnxruntime:InferenceSession"),
    ]
