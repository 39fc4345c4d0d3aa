"""Finds a model that no adapter knows, by the name of the call that runs it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable

from pipeinstr.analysis.entries.order import parting
from pipeinstr.analysis.entries.pieces import StackTime, last_name, your_depths, your_places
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
_RUNS_IT = re.compile(r"run|invoke|encode|process|apply|call|score|sample|chat|act|activate|pipe|tag")
_KEEPS_IT = re.compile(
    r"\b(fit|train|learn|update|build|compile|init\w*|load|save|export|dump|from|to|set|get|add|eval\w*|cuda|cpu|half"
    r"|float|close|reset|summary|plot|tokenize|allocate|zero|state|dict|json|copy)\b"
)
_NETWORK = r"model|net|network|(gpt|bert|llama|transformer|resnet|unet|mlp|cnn|rnn|lstm)( \d)*"
_INSIDE_A_MODEL = re.compile(r"predict( \w+)*|forward|inference|score samples|decision function")
_TRAINS = re.compile(r"\b(fit|train|learn|cross val\w*)\b")
_YOUR_MODEL = re.compile(rf"((run|call|apply) )?({_NETWORK})|(\w+ )*(forward|infer|inference)")
_STANDARD = re.compile(r"^<|[/\\]lib[/\\](python\d[^/\\]*[/\\])?(?!.*-packages[/\\])", re.IGNORECASE)


def find_unknown_models(pieces: Iterable[StackTime], timed_calls: list[Stack], has_a_model: bool) -> list[Stack]:
    """The stacks down to each call that is taken for a model. Beside a known model, only the surest names count.

    A call with a timed call or another such call inside it is a pipeline, and no model.
    """
    seen = [piece for piece in pieces if piece.stack and piece.stack[-1].function not in (IMPORT, OWN)]
    found = _often(seen, lambda place, below: _runs_a_librarys_model(place, below, has_a_model))
    if not found and not has_a_model:
        found = _often(seen, _leads_to_a_librarys_model) or _your_models(seen) or _often(seen, _uses_a_model)
    found = [call for call in found if not any(is_inside(timed, call) for timed in timed_calls)]
    return [call for call in found if not any(len(other) > len(call) and is_inside(other, call) for other in found)]


def is_inside(stack: Stack, call: Stack) -> bool:
    ours, theirs = your_places(stack), your_places(call)
    return parting(ours, theirs) == (len(theirs), None)


def name_of_model(stack: Stack) -> str | None:
    """For one whose line does not name it."""
    reached = _model_reached(stack)
    return reached and reached.function.partition(".<locals>")[0]


def target_for(pieces: Iterable[StackTime], script: str | None) -> str | None:
    """What to give `--target` for the call that these begin at. None for a native function, which has no frame."""
    for piece in sorted(pieces, key=lambda piece: -piece.time_ns):
        named = (
            place
            for place in piece.stack[1:]
            if last_name(place.function) in (last_name(piece.stack[0].text), "__call__")
        )
        callee = _model_reached(piece.stack) or next(
            (place for place in named if "<locals>" not in place.function), None
        )
        if callee is not None and (module := _module_of(callee, script)):
            return f"{module}:{callee.function.partition('.<locals>')[0]}=inference"
    return None


def _often(pieces: list[StackTime], is_model: Callable[[Place, Stack], bool]) -> list[Stack]:
    """The user's calls for which most samples say so. `is_model` gets a call's place and the frames below it."""
    all_samples: Counter[Stack] = Counter()
    in_model: Counter[Stack] = Counter()
    for piece in pieces:
        for depth in your_depths(piece.stack):
            call = piece.stack[: depth + 1]
            all_samples[call] += piece.samples
            if is_model(call[-1], piece.stack[depth + 1 :]):
                in_model[call] += piece.samples
    return [call for call, count in in_model.items() if count >= max(_FEWEST_SAMPLES, all_samples[call] / 2)]


def _your_models(pieces: list[StackTime]) -> list[Stack]:
    """The outermost call of a network, whose layers may be called `forward` too."""
    found = _often(pieces, _runs_your_model)
    networks = [call for call in found if _is_a_network(call)]
    return [call for call in found if not any(len(call) > len(other) and is_inside(call, other) for other in networks)]


def _runs_your_model(place: Place, below: Stack) -> bool:
    """A `predict` that has steps of its own is a pipeline."""
    if not (place.is_call and below and below[0].is_yours):
        return False
    words = words_in(last_name(place.text))
    has_steps = any(inner.is_yours and not is_anonymous(inner) for inner in below[1:])
    return bool(_YOUR_MODEL.fullmatch(words)) or (words.startswith("predict") and not has_steps)


def _leads_to_a_librarys_model(place: Place, below: Stack) -> bool:
    """As `mixture.score(x)` does, whose own name says too little."""
    if not place.is_call or any(inner.is_yours for inner in below) or _TRAINS.search(words_in(place.text)):
        return False
    names = (words_in(last_name(inner.function)) for inner in below if not _STANDARD.search(inner.file))
    return any(_INSIDE_A_MODEL.fullmatch(name) for name in names)


def _uses_a_model(place: Place, below: Stack) -> bool:
    """As `model.recommend(users)` does: any method of a model that is not for making or keeping it."""
    owner, _, method = place.text.removeprefix("await ").rpartition(".")
    is_a_librarys = not below or not (below[0].is_yours or _STANDARD.search(below[0].file))
    is_of_a_model = bool(_IS_A_MODEL.fullmatch(words_in(last_name(owner))))
    return place.is_call and is_a_librarys and is_of_a_model and not _KEEPS_IT.search(words_in(method))


def _is_a_network(call: Stack) -> bool:
    """Its layers may be called `forward` too."""
    return bool(re.fullmatch(rf"{_NETWORK}|forward", words_in(last_name(call[-1].text))))


def _model_reached(stack: Stack) -> Place | None:
    """A library's model that the first line reaches unnamed: through a pool, or by reading what it yields."""
    reached = next((place for place in stack[1:] if place.is_yours or not _STANDARD.search(place.file)), None)
    if reached is None or reached.is_yours or last_name(stack[0].text) == last_name(reached.function):
        return None
    names = reached.function.split(".<locals>.")  # a lazy result is often a generator inside the method
    return reached if any(_SURE.fullmatch(words_in(last_name(name))) for name in names) else None


def _runs_a_librarys_model(place: Place, below: Stack, has_a_model: bool) -> bool:
    if _model_reached((place, *below)) is not None:
        return True
    if not place.is_call or (below and (below[0].is_yours or _STANDARD.search(below[0].file))):
        return False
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


def _module_of(place: Place, script: str | None) -> str | None:
    """Modules are looked for in site-packages and beside the script."""
    file, script = place.file.replace("\\", "/"), (script or "").replace("\\", "/")
    if file == script:
        return "__main__"
    _, is_installed, path = file.rpartition("-packages/")
    if not is_installed:
        path = file.removeprefix(script.rpartition("/")[0] + "/") if script else ""
    names = path.removesuffix(".py").removesuffix("/__init__").split("/")
    return ".".join(names) if all(name.isidentifier() for name in names) else None
