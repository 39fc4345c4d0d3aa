"""Importing this reports for a server's first process, which is ending and has not imported pipeinstr until now.

Under `INFER_BENCHMARK=1`, often only a server's workers import it. The stand-in would report for them a moment after
the first process has ended, which is too late in a container. So pipeinstr.pth imports this at exit.
"""

from pipeinstr.api import benchmark
from pipeinstr.startup.process import process

if benchmark._recorder is not None:
    process.at_the_end(benchmark._reporter.report_for_workers)
