"""Micro-benchmarks of add, matmul and softmax.

pipeinstr bench examples/operators.py
"""

import torch

import pipeinstr.opbench as op_bench

configs = op_bench.cross_product_configs(N=[384, 768], device=["cpu", "cuda"], tags=["short"])
binary_operators = op_bench.op_list(["op_name", "op_func"], [["add", torch.add], ["matmul", torch.matmul]])


class Binary(op_bench.TorchBenchmarkBase):
    def init(self, N, device, op_func):
        self.inputs = {name: torch.rand(N, N, device=device, requires_grad=self.auto_set()) for name in ("a", "b")}
        self.op_func = op_func

    def forward(self, a, b):
        return self.op_func(a, b)


class Softmax(op_bench.TorchBenchmarkBase):
    def init(self, N, device):
        self.inputs = {"x": torch.rand(N, N, device=device, requires_grad=self.auto_set())}
        self.set_module_name("softmax")

    def forward(self, x):
        return torch.softmax(x, -1)


op_bench.generate_pt_tests_from_op_list(binary_operators, configs, Binary)
op_bench.generate_pt_test(configs, Softmax)
op_bench.generate_pt_gradient_test(configs, Softmax)

if __name__ == "__main__":
    op_bench.benchmark_runner.main()
