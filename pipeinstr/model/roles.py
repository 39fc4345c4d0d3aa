"""What part a timed call plays, and how it is timed."""

from __future__ import annotations

from enum import Enum


class Role(Enum):
    STEP = "step"  # any call that is none of the others
    LOADING = "loading"  # loads a model
    REMOTE = "remote"  # a call over the network
    RETRY = "retry"  # a client's sleep between two tries of one
    BATCH = "batch"  # work done once for several requests, or its mirror in each of them
    QUEUE = "queue"  # a wait for its turn. Its own time is queue time, which is part of Other
    REQUEST = "request"  # to a web application
    HANDLER = "handler"  # the user's function or generator that answers a request, or a job that the request waits for
    DELEGATED = "delegated"  # a wait for another process, which records that work as an entry point of its own

    @property
    def is_wait(self) -> bool:
        return self in (Role.QUEUE, Role.DELEGATED, Role.RETRY)


class Form(Enum):
    """The ways of timing that cost differently."""

    CALL = "call"
    CALL_WITH_ITEMS = "items"
    BLOCK = "block"
    HOOK = "hook"  # an adapter's, on a library's function
    RESUME = "resume"  # each step of a generator
    COUNT = "count"  # each call of `count`


_FROM_TEXT: dict[str, tuple[Role, Form | None]] = {
    **{role.value: (role, Form.HOOK if role in (Role.LOADING, Role.REMOTE) else Form.CALL) for role in Role},
    **{form.value: (Role.STEP, form) for form in Form},
}


def form_as_text(role: Role, form: Form | None) -> str:
    """A file has one word for both, since any role but a step's has only one form."""
    if role is not Role.STEP:
        return str(role.value)
    return "" if form is None else form.value


def form_from_text(text: str) -> tuple[Role, Form | None]:
    return _FROM_TEXT.get(text, (Role.STEP, None))
