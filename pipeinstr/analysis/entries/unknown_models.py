"""Finds a model that no adapter knows, by the name of the call that runs it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from pipeinstr.analysis.entries.order import parting
from pipeinstr.analysis.entries.pieces import StackTime, last_name, short_name, your_depths, your_places
from pipeinstr.analysis.entries.step_names import is_anonymous
from pipeinstr.model.names import words_in
from pipeinstr.model.stacks import IMPORT, OWN, Place, Stack

_FEWEST_SAMPLES = 3
# Each is matched against the words of a name, with a space between them.
_SURE = re.compile(
    r"(\w+ )?(predict|transcribe)( \w+)*|(\w+ )*(infer|inference|forward)|infer (vector|batch|new request)"
    r"|generate( (batch|text|tokens|content|stream|segments|async))?"
)
_LIKELY = re.compile(
    r"(detect|classify|recognize|embed|synthesize|rerank|forecast|translate)( \w+)*|(create )?(chat )?completion"
    r"|image to (string|data)|readtext|ocr|accept waveform"
)
_MODEL = r"(model|net|network|nlp|llm|predictor|classifier|detector|recognizer|tagger|interpreter|policy)"
_IS_A_MODEL = re.compile(
    rf"(?!(load|get|build|create|make|init|save|train|fit|export|convert|compile|read) )(\w+ )*{_MODEL}"
)
_RUNS_IT = re.compile(r"run|invoke|encode|process|apply|call|score|sample|chat|act|pipe|tag")
_YOUR_MODEL = re.compile(r"((run|call|apply) )?(model|net|network)|(\w+ )*(forward|infer|inference)")
_STANDARD = re.compile(r"^<|[/\\]lib[/\\](python\d[^/\\]*[/\\])?(?!.*-packages[/\\])", re.IGNORECASE)
_MODULE = re.compile(r".*-packages[/\\](.*?)([/\\]__init__)?\.py")


def find_unknown_models(pieces: Iterable[StackTime], timed_calls: list[Stack], has_a_model: bool) -> list[Stack]:
    """The stacks down to each call that is taken for a model. Beside a known model, only the surest names count.

    A call with a timed call or another such call inside it is a pipeline, and no model.
    """
    in_libraries: Counter[Stack] = Counter()
    in_your_code: Counter[Stack] = Counter()
    has_steps: set[Stack] = set()
    for piece in pieces:
        if not piece.stack or piece.stack[-1].function in (IMPORT, OWN):
            continue
        depths = your_depths(piece.stack)
        for depth in depths:
            call, below = piece.stack[: depth + 1], piece.stack[depth + 1 :]
            if not (below and below[0].is_yours):
                if _runs_a_librarys_model(call[-1], below, has_a_model):
                    in_libraries[call] += piece.samples
            elif not has_a_model and call[-1].is_call:
                words = words_in(last_name(call[-1].text))
                if _YOUR_MODEL.fullmatch(words) or words.startswith("predict"):
                    in_your_code[call] += piece.samples
                if words.startswith("predict") and any(p.is_yours and not is_anonymous(p) for p in below[1:]):
                    has_steps.add(call)
    found = [call for call, samples in in_libraries.items() if samples >= _FEWEST_SAMPLES]
    if not found:
        found = [call for call, samples in in_your_code.items() if samples >= _FEWEST_SAMPLES and call not in has_steps]
        found = [
            call
            for call in found
            if not any(other != call and is_inside(call, other) and _is_a_network(other) for other in found)
        ]
    found = [call for call in found if not any(is_inside(timed, call) for timed in timed_calls)]
    return [call for call in found if not any(len(other) > len(call) and is_inside(other, call) for other in found)]


def is_inside(stack: Stack, call: Stack) -> bool:
    ours, theirs = your_places(stack), your_places(call)
    return parting(ours, theirs) == (len(theirs), None)


def target_for(pieces: Iterable[StackTime]) -> str | None:
    """What to give `--target` for the call that these begin at. None for a native function, which has no frame."""
    for piece in sorted(pieces, key=lambda piece: -piece.time_ns):
        wanted = (last_name(piece.stack[0].text), "__call__")
        callee = next((place for place in piece.stack[1:6] if last_name(place.function) in wanted), None)
        if callee is not None and "<locals>" not in callee.function and (module := _module_of(callee)):
            return f"{module}:{short_name(callee)}=inference"
    return None


def _is_a_network(call: Stack) -> bool:
    """Its layers may be called `forward` too."""
    return bool(re.fullmatch(r"model|net|network|forward", words_in(last_name(call[-1].text))))


def _runs_a_librarys_model(place: Place, below: Stack, has_a_model: bool) -> bool:
    if below and _STANDARD.search(below[0].file):
        return False
    if not place.is_call:  # a loop over what the model yields
        return bool(below) and bool(_SURE.fullmatch(words_in(last_name(below[0].function))))
    owner, _, method = place.text.removeprefix("await ").rpartition(".")
    words = words_in(method)
    if method[:1].isupper() and not owner:  # a class
        return False
    if has_a_model:
        return bool(_SURE.fullmatch(words)) and (bool(below) or not words.startswith("generate"))
    if _SURE.fullmatch(words) or (_LIKELY.fullmatch(words) and (below or words != "translate")):
        return True
    if _IS_A_MODEL.fullmatch(words) and not method[:1].isupper():
        return True
    return bool(_IS_A_MODEL.fullmatch(words_in(last_name(owner))) and _RUNS_IT.fullmatch(words))


def _module_of(place: Place) -> str | None:
    if installed := _MODULE.fullmatch(place.file):
        return re.sub(r"[/\\]", ".", installed[1])
    name = re.split(r"[/\\]", place.file)[-1].removesuffix(".py")
    return name if place.is_yours and name.isidentifier() and name != "__init__" else None
