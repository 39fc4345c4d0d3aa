"""How both cores tell a frame that an earlier call was made from."""


def seen_before(*_: object) -> None:
    """Put in a frame's `f_trace` as a mark. Holding the frame would keep its variables alive, and its id is reused."""
