"""The programs' own clock, and the argument that picks their variant. It knows nothing of pipeinstr."""

import json
import sys
from collections import Counter
from time import perf_counter

SLOW = sys.argv[1:] == ["slow"]
seconds_by_line = Counter()


class step:
    """Adds the time of a `with` block to the line on which the block starts."""

    def __enter__(self):
        self.line = sys._getframe(1).f_lineno
        self.start = perf_counter()

    def __exit__(self, *error):
        seconds_by_line[self.line] += perf_counter() - self.start


class loop(step):
    """Goes around the loop, and prints its total, its steps, and the rest, which is the loop's own first line."""

    def __exit__(self, *error):
        total = perf_counter() - self.start
        rest = total - sum(seconds_by_line.values())
        print(json.dumps({"total": total, "line": self.line, "rest": rest, "steps": seconds_by_line}))
