"""The environment, read once into a frozen Config."""

from __future__ import annotations

import os

from pipeinstr.model.labels import STAGES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping


class Config:
    """Not a dataclass, since importing dataclasses would triple the cost of `import pipeinstr`."""

    stage_view: bool = False
    call_tree_view: bool = False
    output_dir: str | None = None
    warmup: int = 0
    iters: int = 0
    cache_reads: bool = False
    strict: bool = False
    auto: bool = False
    targets: tuple[tuple[str, str | None], ...] = ()  # with their stages
    own_code: tuple[str, ...] = ()
    layers: int = 0
    device_timing: str = "auto"
    trace: bool = False
    trace_iters: tuple[tuple[int, int], ...] = ((1, 3),)  # first and last of each range
    trace_options: tuple[str, ...] = ()
    memory: bool = False
    sampling: bool | None = None
    report: str = "brief"
    otel: bool = False
    tune: bool = False
    tune_budget: float = 120  # seconds
    pure_python: bool = False  # only so that a bad value is reported: the core is chosen before this is read

    def __init__(self, **values: object) -> None:
        vars(self).update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("Config is read-only")

    @property
    def enabled(self) -> bool:
        return self.stage_view or self.call_tree_view

    @property
    def locates_calls(self) -> bool:
        """With repeats, most of the program's own passes are not recorded, so its loops cannot be accounted for."""
        return (self.auto or self.samples) and not self.iters

    @property
    def samples(self) -> bool:
        return self.auto if self.sampling is None else self.sampling


_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off", "none", "null")
_TRACE_OPTIONS = ("shapes", "stack", "flops", "memory", "threads", "blocking")


# Each parser raises a ValueError that says what it accepts.


def parse_switch(text: str) -> bool:
    if text.lower() not in _ON + _OFF:
        raise ValueError(f"{', '.join(_ON)} or {', '.join(_OFF)}")
    return text.lower() in _ON


def _switch_or_auto(text: str) -> bool:
    try:
        return text.lower() == "auto" or parse_switch(text)
    except ValueError as accepted:
        raise ValueError(f"auto, {accepted}") from None


def split_target(target: str) -> tuple[str, str] | None:
    """The module and the qualified name, or None if `target` is not `module:qualname`."""
    module, _, qualname = target.partition(":")
    names = [*module.replace("-", "_").split("."), *qualname.removesuffix(".*").split(".")]
    return (module, qualname) if all(name.isidentifier() for name in names) else None


def _targets(text: str) -> tuple[tuple[str, str | None], ...]:
    targets = {}
    for spec in filter(None, "".join(text.split()).split(",")):
        target, _, stage = spec.partition("=")
        if split_target(target) is None or stage not in ("", *STAGES):
            raise ValueError(f"module:qualname[=stage] with commas between, where stage is one of {', '.join(STAGES)}")
        targets[target] = stage or None
    return tuple(targets.items())


def _packages(text: str) -> tuple[str, ...]:
    names = tuple(text.replace(",", " ").split())
    if not all(name.isidentifier() for name in names):
        raise ValueError("the names of top-level packages as they are imported, with commas between")
    return names


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19):
        raise ValueError("a whole number, 0 or more")
    return int(text)


def _seconds(text: str) -> float:
    if not (text.isascii() and text.replace(".", "", 1).isdigit() and len(text) < 19 and float(text) > 0):
        raise ValueError("a number of seconds, above 0")
    return float(text)


def _device_timing(text: str) -> str:
    if text.lower() not in ("auto", "sync", "events", *_OFF):
        raise ValueError("auto, sync, events or off")
    return "off" if text.lower() in _OFF else text.lower()


def _report(text: str) -> str:
    if text.lower() not in ("brief", "full"):
        raise ValueError("brief or full")
    return text.lower()


def _iterations(text: str) -> tuple[tuple[int, int], ...]:
    """The first and last of each range, in the order of their ends."""
    try:
        ranges = [_range(part) for part in "".join(text.split()).split(",")]
    except ValueError:
        raise ValueError("iterations counted from 1, such as 12,17 or 5-7") from None
    return tuple(sorted(ranges, key=lambda pair: pair[1]))


def _range(text: str) -> tuple[int, int]:
    start, dash, end = text.partition("-")
    first = _count(start)
    last = _count(end) if dash else first
    if not 1 <= first <= last:
        raise ValueError(text)
    return first, last


def _trace_options(text: str) -> tuple[str, ...]:
    options = tuple(text.lower().replace(",", " ").split())
    if not set(options) <= set(_TRACE_OPTIONS):
        raise ValueError(f"any of {','.join(_TRACE_OPTIONS)}")
    return options


def _folder(text: str) -> str:
    # Absolute, because the program may change directory before it ends.
    try:
        return os.path.abspath(os.path.expanduser(text))
    except OSError:
        raise ValueError("an absolute path, since the working directory is gone") from None


_VARIABLES: dict[str, tuple[str, Callable[[str], object]]] = {
    "INFER_BENCHMARK": ("stage_view", _switch_or_auto),
    "PIPELINE_BENCHMARK": ("call_tree_view", parse_switch),
    "INFER_BENCHMARK_OUTPUT_DIR": ("output_dir", _folder),
    "INFER_BENCHMARK_WARMUP": ("warmup", _count),
    "INFER_BENCHMARK_ITERS": ("iters", _count),
    "INFER_BENCHMARK_USE_CACHE_FOR_READ": ("cache_reads", parse_switch),
    "INFER_BENCHMARK_STRICT": ("strict", parse_switch),
    "INFER_BENCHMARK_TARGETS": ("targets", _targets),
    "INFER_BENCHMARK_OWN_CODE": ("own_code", _packages),
    "INFER_BENCHMARK_LAYERS": ("layers", _count),
    "INFER_BENCHMARK_DEVICE_TIMING": ("device_timing", _device_timing),
    "INFER_BENCHMARK_TRACE": ("trace", parse_switch),
    "INFER_BENCHMARK_TRACE_ITERS": ("trace_iters", _iterations),
    "INFER_BENCHMARK_TRACE_OPTIONS": ("trace_options", _trace_options),
    "INFER_BENCHMARK_MEMORY": ("memory", parse_switch),
    "INFER_BENCHMARK_SAMPLING": ("sampling", parse_switch),
    "INFER_BENCHMARK_REPORT": ("report", _report),
    "INFER_BENCHMARK_OTEL": ("otel", parse_switch),
    "INFER_BENCHMARK_TUNE": ("tune", parse_switch),
    "INFER_BENCHMARK_TUNE_BUDGET": ("tune_budget", _seconds),
    "PIPEINSTR_PURE_PYTHON": ("pure_python", parse_switch),
}


def read_config(environ: Mapping[str, str]) -> tuple[Config, list[str]]:
    """The settings, and a sentence for each variable that made no sense and was left at its default."""
    values: dict[str, object] = {}
    mistakes: list[str] = []
    for variable in environ:
        if variable in _VARIABLES:
            field, parse = _VARIABLES[variable]
            text = _unquoted(environ[variable])
            try:
                if text:
                    values[field] = parse(text)
                if variable == "INFER_BENCHMARK":
                    values["auto"] = text.lower() == "auto"
            except ValueError as accepted:
                mistakes.append(f"{variable}={text!r} is not valid: it accepts {accepted}")
        elif variable.startswith("INFER_BENCHMARK_"):
            mistakes.append(f"{variable} is not a setting: the nearest is {_nearest(variable)}")
    if values.get("tune") and values.get("iters"):
        mistakes.append(
            "INFER_BENCHMARK_TUNE cannot be used with INFER_BENCHMARK_ITERS, which hides the program's loops"
        )
        values["tune"] = False
    return Config(**values), mistakes


def checked_config(environ: Mapping[str, str]) -> Config:
    """The settings. Raises ValueError for the first variable that makes no sense."""
    config, mistakes = read_config(environ)
    if mistakes:
        raise ValueError(mistakes[0])
    return config


def is_switched_on(variable: str) -> bool:
    return _unquoted(os.environ.get(variable, "")).lower() in _ON


def _unquoted(text: str) -> str:
    """Env files leave quotes and carriage returns around values."""
    return text.strip(" \t\r\n\"'")


def _nearest(variable: str) -> str:
    """The setting whose name is most like it."""
    from pipeinstr.common.private_imports import privately
    from pipeinstr.imports.finder import install

    install()
    with privately:
        import difflib

    suffixes = [name.removeprefix("INFER_BENCHMARK") for name in _VARIABLES if name.startswith("INFER_BENCHMARK_")]
    typed = variable.removeprefix("INFER_BENCHMARK").upper()
    return "INFER_BENCHMARK" + difflib.get_close_matches(typed, suffixes, n=1, cutoff=0)[0]
