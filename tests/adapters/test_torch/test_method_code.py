"""Bytecode differs between Pythons, and these need no torch, so they run on each."""

import contextlib

from pipeinstr.adapters.torch.method_code import read


def used_of_self(method):
    return {found.attributes for found in read(method.__code__, "self").references if found.global_name is None}


def test_attributes_of_self():
    def method(self, x):
        y = x
        return y, self.body.stem(y), [self.head(part) for part in x]

    assert used_of_self(method) == {("body", "stem"), ("head",)}


def test_only_a_call_of_self_counts_as_one():
    def calls(self, x):
        return self(x)

    def does_not(self, x):
        self.last = hasattr(self, "last")
        return self

    assert (used_of_self(calls), used_of_self(does_not)) == ({()}, set())


def test_loops():
    def loops(self, x):
        while x:
            x = x[1:]
        return [part for part in x]  # noqa: C416

    def does_not(self, x):
        with contextlib.nullcontext():
            x = self(x)
        x = self(x)
        x = self(x) + self(x) + self(x)
        return x if x else self(x)

    first = loops.__code__.co_firstlineno
    assert {line - first for loop in read(loops.__code__, "self").loops for line in loop} >= {2, 3}
    assert not read(does_not.__code__, "self").loops
