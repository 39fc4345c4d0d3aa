"""What the replies of the well-known model APIs say: whether an event brings output, and how many tokens were used."""

from __future__ import annotations

from typing import Any

from pipeinstr.adapters.http.remote_calls import RemoteCall

_COUNTERS = {
    "prompt tokens": ("prompt_tokens", "input_tokens", "prompt_eval_count"),
    "new tokens": ("completion_tokens", "output_tokens", "eval_count"),
}
_OUTPUT_FIELDS = (
    *("content", "tool_calls", "function_call", "refusal"),
    *("reasoning", "reasoning_content", "thinking", "audio"),
)
_ANTHROPIC_STATUSES = (
    *("message_start", "message_delta", "message_stop"),
    *("content_block_start", "content_block_stop", "ping"),
)


def look_at_event(call: RemoteCall, event: Any) -> None:
    """`event` is an SDK's object, or what its JSON holds."""
    if _has_output(event):
        call.mark_chunk()
    if field(event, "done") is True:  # ollama's last
        count_tokens(call, event)
    for holder in (event, field(event, "response"), field(event, "message")):
        count_tokens(call, field(holder, "usage"))


def _has_output(event: Any) -> bool:
    """A stream opens with a role or a status, which a server may send before its model has begun."""
    choices, kind = field(event, "choices"), field(event, "type")
    if isinstance(choices, list):
        return any(map(_choice_has_output, choices))
    if isinstance(kind, str) and kind.startswith("response."):
        return kind.endswith(".delta")
    if isinstance(field(event, "done"), bool) and field(event, "model"):  # ollama's
        return bool(field(event, "response") or field(event, "thinking")) or _holds_output(field(event, "message"))
    return kind not in _ANTHROPIC_STATUSES


def _choice_has_output(choice: Any) -> bool:
    delta = field(choice, "delta")
    return _holds_output(delta) if delta else bool(field(choice, "text"))


def _holds_output(message: Any) -> bool:
    return any(field(message, name) for name in _OUTPUT_FIELDS)


def count_tokens(call: RemoteCall, usage: Any) -> None:
    if not usage:
        return
    for counter, names in _COUNTERS.items():
        for name in names:
            if isinstance(total := field(usage, name), int):
                call.count_up_to(counter, total)


def field(value: Any, name: str) -> Any:
    """Clients do not check replies, so a server that is only nearly compatible may give anything."""
    return value.get(name) if isinstance(value, dict) else getattr(value, name, None)
