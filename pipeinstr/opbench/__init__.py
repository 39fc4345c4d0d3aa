"""Operator micro-benchmarks, written as for PyTorch's operator_benchmark: `import pipeinstr.opbench as op_bench`."""

try:
    import torch  # noqa: F401
except ImportError:
    raise ImportError('operator benchmarks need torch: install the extra, "pipeinstr[torch]"') from None

from pipeinstr.opbench import runner as benchmark_runner
from pipeinstr.opbench.base import TorchBenchmarkBase
from pipeinstr.opbench.cases import (
    generate_pt_gradient_test,
    generate_pt_gradient_tests_from_op_list,
    generate_pt_test,
    generate_pt_tests_from_op_list,
)
from pipeinstr.opbench.configs import (
    attr_probs,
    config_list,
    cross_product_configs,
    numpy_random,
    op_list,
    random_sample_configs,
)

__all__ = [
    "TorchBenchmarkBase",
    "attr_probs",
    "benchmark_runner",
    "config_list",
    "cross_product_configs",
    "generate_pt_gradient_test",
    "generate_pt_gradient_tests_from_op_list",
    "generate_pt_test",
    "generate_pt_tests_from_op_list",
    "numpy_random",
    "op_list",
    "random_sample_configs",
]
