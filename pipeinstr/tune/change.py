"""The lines that a user writes to get a variant. Each remedy adds its part, and they are laid out together."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from pipeinstr.tune.call_source import CALL_MARK, CallSource, CallText, Tokenizing
from pipeinstr.tune.inputs import Inputs, is_array

_INDENT = "    "


@dataclass(frozen=True)
class Change:
    source: CallSource
    imports: tuple[str, ...] = ()
    once: tuple[str, ...] = ()  # after the model is loaded
    remarks: tuple[str, ...] = ()  # comments above the call's lines
    gathering: str | None = None  # a line that makes the list which the loop goes through
    loop: str | None = None  # the header of a loop that takes the place of the user's
    tokenizing: Tokenizing | None = None
    feed: str | None = None  # an expression for the dict `feed`, from which the call takes its arrays
    before: tuple[str, ...] = ()  # just before the call
    contexts: tuple[str, ...] = ()
    new_call: CallText | None = None
    statement: str | None = None  # where the user's own no longer fits the result

    @property
    def call(self) -> CallText:
        return self.new_call or self.source.call

    def but(self, **changes: Any) -> Change:
        return replace(self, **changes)

    def importing(self, *lines: str) -> Change:
        return replace(self, imports=tuple(dict.fromkeys((*self.imports, *lines))))

    def with_once(self, *lines: str) -> Change:
        return replace(self, once=(*self.once, *lines))

    def with_before(self, *lines: str) -> Change:
        return replace(self, before=(*self.before, *lines))

    def with_remark(self, remark: str) -> Change:
        return replace(self, remarks=(*self.remarks, remark))

    def inside(self, context: str) -> Change:
        return replace(self, contexts=(*self.contexts, context))

    def with_keywords(self, **keywords: str) -> Change:
        return replace(self, new_call=self.call.with_keywords(**keywords))

    def arrays_as_dict(self, sample: Inputs) -> str:
        """An expression for the call's arrays, by name."""
        call, values = self.call, sample.named()
        positional = [arg for arg in call.args if not arg.startswith("**")]
        written = dict(zip(values, positional, strict=False)) | call.keywords
        parts = [arg for arg in call.args if arg.startswith("**")]
        for name, text in written.items():
            if isinstance(values.get(name), dict):
                parts.append(f"**{text}")
            elif is_array(values.get(name)):
                parts.append(f"{name!r}: {text}")
        if len(parts) == 1 and parts[0].startswith("**"):
            return parts[0].removeprefix("**")
        return "{" + ", ".join(parts) + "}"

    def with_feed(self, sample: Inputs) -> Change:
        """The call takes its arrays from the dict `feed`, and its other arguments as before."""
        if self.feed is not None:
            return self
        call, values = self.call, sample.named()

        def from_feed(name: str, written: str) -> str:
            if isinstance(values.get(name), dict):
                return "feed"
            return f"feed[{name!r}]" if is_array(values.get(name)) else written

        positional = [arg for arg in call.args if not arg.startswith("**")]
        args = [from_feed(name, written) for name, written in zip(values, positional, strict=False)]
        keywords = {name: from_feed(name, written) for name, written in call.keywords.items()}
        spread = [name for name in sample.kwargs if name not in keywords and is_array(values[name])]
        if spread and spread == list(sample.arrays()):
            args.append("**feed")
        elif spread:
            keywords |= {name: from_feed(name, name) for name in spread}
        else:
            args += [arg for arg in call.args if arg.startswith("**")]
        return replace(self, feed=self.arrays_as_dict(sample), new_call=CallText(call.function, tuple(args), keywords))

    def text(self) -> str:
        lines = list(self.imports)
        if self.once:
            lines += ["# Once, after the model is loaded:", *self.once]
        if self.new_call or self.contexts or self.before or self.tokenizing:
            where = "In the place of the loop around" if self.loop else "At"
            lines.append(f"# {where} {self.source.place}:")
            lines += [f"# {remark}" for remark in self.remarks]
            if self.gathering:
                lines.append(self.gathering)
            if self.loop:
                lines += [
                    self.loop,
                    *_indented([*self._body(), "# Go on as before with each input's part of outputs."]),
                ]
            else:
                lines += self._body()
        if any("..." in line for line in lines):
            lines.append("# Each ... stands for what you wrote there.")
        if not self.source.is_read:
            lines.insert(0, f"# The names stand for those in the call that {self.source.place} leads to.")
        return "\n".join(lines)

    def _body(self) -> list[str]:
        lines = []
        tokenizing = self.tokenizing or self._inline_tokenizing()
        if tokenizing is not None:
            lines += [line.replace(CALL_MARK, str(tokenizing.call)) for line in tokenizing.lines]
        if self.feed is not None:
            lines.append(f"feed = {self.feed}")
        lines += self.before
        statement = (self.statement or self.source.statement).replace(CALL_MARK, str(self.call))
        if not self.contexts:
            return [*lines, statement]
        return [*lines, f"with {', '.join(self.contexts)}:", *_indented([statement])]

    def _inline_tokenizing(self) -> Tokenizing | None:
        """The user's own, if it was written inside the call and so has no line yet."""
        tokenizing = self.source.tokenizing
        return tokenizing if tokenizing is not None and tokenizing.is_inline and not self.loop else None


def _indented(lines: list[str]) -> list[str]:
    return [_INDENT + line for line in lines]
