"""Parts of the programs that the tests of tune run."""

# The trials read the program's fake clock, and only the remedies that are named are tried.
TRIALS_ON_FAKE_TIME = """
from pipeinstr.tune import jobs, remedies, timing
timing.clock, timing.rest = lambda: now / 1e9, lambda seconds: None
def only(*codes):
    for code in remedies.REMEDIES.keys() - set(codes):
        del remedies.REMEDIES[code]
"""

# For a library's own model, which cannot move the fake clock. Each call of a trial then takes 50 ms.
EVERY_CALL_ALIKE = """
import itertools
from pipeinstr.tune import jobs, planning, remedies, timing
timing.clock, timing.rest = itertools.count(0, 0.05).__next__, lambda seconds: None
planning._LARGE = 0  # on a busy machine, a tiny model may have any share of its loop
def only(*codes):
    for code in remedies.REMEDIES.keys() - set(codes):
        del remedies.REMEDIES[code]
"""

# A call takes 8 ms and 2 ms for each row, and twice that with gradients.
NET = """
import torch
torch.manual_seed(0)
class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
    def forward(self, x):
        work((8 + 2 * len(x)) * (2 if torch.is_grad_enabled() else 1))
        return self.linear(x)
net = Net().eval()
rows = list(torch.randn(16, 1, 4))
"""


def by_code(report):
    return {trial["code"]: trial for trial in report.trials}
