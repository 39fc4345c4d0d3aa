"""The fallback sampler reads coroutines that the event loop may resume at any moment."""

import types

import pytest

from pipeinstr.sampling.awaits import awaiting_frames

# Python 3.11 takes an instruction's counter for an `await` at some of its values, and then gives a wild pointer.
LOOKS_WHILE_IT_RUNS = """
from pipeinstr.sampling.awaits import awaiting_frames

class Reader:
    @property
    def frames(self):
        return list(awaiting_frames(steps))

async def work():
    reader = Reader()
    for _ in range(2000):
        assert reader.frames == []
    print("survived")
    {ending}

steps = work(){step}
try:
    steps.send(None)
except StopIteration:
    pass
"""


@pytest.mark.parametrize(("ending", "step"), [("return", ""), ("yield", ".asend(None)")])
def test_a_running_coroutine_gives_no_frames_and_no_crash(script, ending, step):
    assert script(LOOKS_WHILE_IT_RUNS.format(ending=ending, step=step)).stdout == "survived\n"


def test_a_waiting_coroutine_is_followed_through_every_kind_of_awaitable():
    @types.coroutine
    def pause():
        yield

    async def chunks():
        yield await pause()

    async def handler():
        async for _ in chunks():
            pass

    steps = handler()
    assert list(awaiting_frames(steps)) == []
    steps.send(None)
    assert [frame.function.rpartition(".")[2] for frame in awaiting_frames(steps)] == ["handler", "chunks", "pause"]
    with pytest.raises(StopIteration):
        steps.send(None)
    assert list(awaiting_frames(steps)) == []
