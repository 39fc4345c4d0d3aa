"""Looks at how an onnxruntime session is used: its provider, threads and weights, and the inputs of its first calls."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pipeinstr.adapters.denormals import ENOUGH_PER_MILLION, is_flushing
from pipeinstr.adapters.onnx_providers import fallback_of
from pipeinstr.adapters.onnx_weights import denormals_per_million
from pipeinstr.adapters.sequences import SequenceWatcher
from pipeinstr.common.interrupts import ignoring
from pipeinstr.hooks.call import Call
from pipeinstr.model.evidence import Denormals, GrowingSequence, Threads

_CALLS_LOOKED_AT = 12  # enough to get past a warm-up
_MAX_MODELS = 100


@dataclass(slots=True)
class _Session:
    calls: int = 0
    sequence: SequenceWatcher = field(default_factory=SequenceWatcher)


class Sessions:
    def __init__(self) -> None:
        self._sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()
        self._denormals: dict[str, int] = {}  # by the model's name, since a program may load one again and again

    def forget(self) -> None:
        self._sessions.clear()

    def look(self, call: Call, session: Any, name_of: Callable[[Any], str], feed: Any) -> None:
        """Call this at each run."""
        known = self._sessions.get(session) or self._sessions.setdefault(session, _Session())
        known.calls += 1
        if known.calls <= _CALLS_LOOKED_AT:
            call.as_own_time(self._look, call, known, session, name_of(session), feed)

    def _look(self, call: Call, known: _Session, session: Any, name: str, feed: Any) -> None:
        if known.calls == 1 and session.get_providers()[:1] == ["CPUExecutionProvider"]:
            # onnxruntime has a pool of its own, and ignores OMP_NUM_THREADS.
            call.observe(Threads("onnxruntime", session.get_session_options().intra_op_num_threads or _cores()))
            if not _is_flushing(session) and (denormals := self._denormals_in(session, name)) >= ENOUGH_PER_MILLION:
                call.observe(Denormals(name, "onnxruntime", denormals))
        if fallback := fallback_of(session, name):
            call.observe(fallback)
        if isinstance(feed, Mapping) and known.sequence.has_grown(feed):
            call.observe(GrowingSequence(name))

    def _denormals_in(self, session: Any, name: str) -> int:
        if name not in self._denormals and len(self._denormals) < _MAX_MODELS:
            self._denormals[name] = 0
            with ignoring(Exception):  # the file may be gone, or in onnxruntime's own format
                if not session._model_path:
                    self._denormals[name] = denormals_per_million(io.BytesIO(session._model_bytes))
                elif os.path.isfile(session._model_path):
                    with Path(os.fsdecode(session._model_path)).open("rb") as file:
                        self._denormals[name] = denormals_per_million(file)
        return self._denormals.get(name, 0)


def _is_flushing(session: Any) -> bool:
    with ignoring(RuntimeError):  # for an entry that was never set
        if session.get_session_options().get_session_config_entry("session.set_denormal_as_zero") == "1":
            return True
    return is_flushing()


def _cores() -> int:
    """Its default: a thread for each physical core of the machine, however few the process may use."""
    folders = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/thread_siblings_list")
    return len({siblings.read_text() for siblings in folders})
