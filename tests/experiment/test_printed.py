import io

import pytest

from pipeinstr.analysis.compare.printed import MAX_LINES, line_hashes, output_difference


def difference(base, new):
    """Each launch is a word, with a letter for each line."""
    sides = ([line_hashes(io.BytesIO("\n".join(word).encode())) for word in side.split()] for side in (base, new))
    return output_difference(*sides)


@pytest.mark.parametrize(
    ("base", "new", "found"),
    [
        ("abc abc", "abc abc", None),
        ("a1c a2c", "a3c a4c", None),  # times
        ("a1c a1c", "a2c a3c", None),  # a time that happens to be steady on one side
        ("abc bca", "cab cab", None),  # threads
        ("abc", "xyz", None),  # one launch cannot show what is steady
        ("1abc 2abc", "3axc 4axc", (1, 1, 3)),
        ("ppnn ppnn", "pnnn pnnn", (1, 1, 2)),  # one label changed
        ("1pn 2pn", "3np 4np", (0, 0, 2)),  # two were swapped
        ("abc abc", "ab ab", (1, 0, 3)),
        ("ab ab", "axb axb", (0, 1, 2)),
    ],
)
def test_only_steady_lines_count(base, new, found):
    assert difference(base, new) == found


def test_a_long_output_takes_bounded_memory_and_its_end_still_counts():
    base, new = (line_hashes(io.BytesIO(b"line\n" * 3 * MAX_LINES + end)) for end in (b"a\n", b"b\n"))
    assert len(base) == MAX_LINES + 1
    assert output_difference([base] * 2, [new] * 2) == (1, 1, MAX_LINES + 1)


def test_a_long_line_is_one_line_with_or_without_its_end():
    line = b"\xff" * 200_000
    assert list(line_hashes(io.BytesIO(line + b"\n" + line))) == list(line_hashes(io.BytesIO(line))) * 2
