import argparse
import functools
import json
import types

import pytest
from support import read_csv, run_python, write_script

torch = pytest.importorskip("torch")
op_bench = pytest.importorskip("pipeinstr.opbench")
from pipeinstr.opbench import cases, measuring, runner  # noqa: E402
from pipeinstr.opbench.csv_log import HEADER, CsvLog  # noqa: E402
from pipeinstr.opbench.flags import add_flags  # noqa: E402

built, ran = [], []


class Add(op_bench.TorchBenchmarkBase):
    def init(self, M, flag, device):
        self.inputs = {name: torch.rand(M, 256, device=device, requires_grad=self.auto_set()) for name in "ab"}
        self.set_module_name("add")
        built.append(("add", M))

    def forward(self, a, b):
        if not torch.jit.is_scripting():
            self.remember(a, b)
        return a + b

    @torch.jit.unused
    def remember(self, a: torch.Tensor, b: torch.Tensor) -> None:
        ran.append((a.requires_grad, b.requires_grad, a.sum().item()))


class Unary(op_bench.TorchBenchmarkBase):
    def init(self, shape, dtype, op_func):
        self.inputs, self.op_func = {"x": torch.ones(shape, dtype=dtype)}, op_func
        built.append((op_func.__name__, shape))

    def forward(self, x):
        return self.op_func(x)


class Huge(op_bench.TorchBenchmarkBase):
    def init(self, power):
        self.inputs = {"x": torch.ones(10**power, device="cpu", requires_grad=self.auto_set())}
        self.set_module_name(f"huge{power}")


def flags_of(*arguments):
    parser = argparse.ArgumentParser()
    add_flags(parser)
    return parser.parse_args(list(map(str, arguments)))


@pytest.fixture
def bench(capsys):
    for register in (cases.registered, built, ran):
        register.clear()
    devices = {"device": ["cpu", "cuda:99"]}
    configs = op_bench.config_list(
        attr_names=["M", "flag"], attrs=[[8, True]], tags=["short"], cross_product_configs=devices
    )
    configs += op_bench.cross_product_configs(M=[64], flag=[False], device=["cpu"], tags=["long"])
    op_bench.generate_pt_test(configs, Add)
    op_bench.generate_pt_gradient_test(configs, Add)
    operators = op_bench.op_list(
        attr_names=["op_name", "op_func"], attrs=[["inverse", torch.inverse], ["neg", torch.neg]]
    )
    shapes = op_bench.cross_product_configs(shape=[(2, 3)], dtype=[torch.float64], tags=["short"])
    op_bench.generate_pt_tests_from_op_list(operators, shapes, Unary)
    op_bench.generate_pt_gradient_test([[{"power": 14}, {"tags": "huge"}]], Huge)

    def run(*arguments, code=0):
        assert runner.run_registered(flags_of("--iterations", 2, "--warmup_iterations", 0, *arguments)) == code
        return capsys.readouterr()

    return run


ADD = ["add_M8_flag1_cpu", *(f"add_M8_flag1_cpu_bwd{variant}" for variant in ("all", 1, 2))]
UNARY = [f"{name}_shape(2,3)_dtypetorch.float64" for name in ("inverse", "neg")]


@pytest.mark.parametrize(
    ("arguments", "listed"),
    [
        (["--list-tests"], ADD + UNARY),
        (["--list-ops", "--tag_filter", "all"], ["add", "inverse", "neg", "huge14"]),
        (["--list-tests", "--tag-filter", "long", "--forward-only"], ["add_M64_flag0_cpu"]),
        (["--list-tests", "--tag-filter", "huge"], ["huge14_power14_bwdall", "huge14_power14_bwd1"]),
        (["--list_tests", "--operators", "neg,add", "--forward_only", "false"], ADD + UNARY[1:]),
        (["--list-tests", "--operator-range", "b,h-j"], UNARY[:1]),
        (["--list-tests", "--device", "cuda"], UNARY),
        (["--list-tests", "--test-name", "add_M64_flag0_cpu_bwd2"], ["add_M64_flag0_cpu_bwd2"]),
    ],
)
def test_filters_and_listing(bench, arguments, listed):
    assert bench(*arguments).out.split() == listed
    assert ran == []


def test_a_filter_that_matches_nothing_says_what_exists(bench):
    with pytest.raises(ValueError, match=r"tags: short, long, huge; operators: add, inverse, neg, others"):
        bench("--operators", "mul")


def test_filtered_out_cases_are_not_built(bench):
    bench("--operators", "neg", "--tag-filter", "all")
    assert built == [("neg", (2, 3))]


def test_auto_set_and_seeds(bench):
    bench("--operators", "add")
    assert [variant[:2] for variant in dict.fromkeys(ran)] == [
        (False, False),
        (True, True),
        (True, False),
        (False, True),
    ]
    assert len({total for *_, total in ran}) == 1


def test_every_format_and_a_case_that_raises(bench, tmp_path):
    files = ["--output-csv", tmp_path / "a.csv", "--output-json", tmp_path / "a.json"]
    files += ["--output-json-for-dashboard", tmp_path / "b.json", "--benchmark-name", "mine"]
    printed = bench(*files, "--num-runs", 3, code=1)
    assert f"{UNARY[0]} failed: RuntimeError" in printed.err
    assert printed.out.count("median of 3 runs") == 5
    rows = read_csv(tmp_path / "a.csv")
    assert [row["Case Name"] for row in rows] == [ADD[0], *(f"{name}_BACKWARD" for name in ADD[1:]), UNARY[1]]
    assert (list(rows[0]), float(rows[0]["Peak Memory (KB)"])) == (HEADER, 8)
    record = json.loads((tmp_path / "a.json").read_text())[-1]
    assert [record[key] for key in ("runtime", "run", "shape", "dtype")] == [
        "Eager",
        "Forward",
        [2, 3],
        "torch.float64",
    ]
    assert record["latency"] == sorted(record["latency runs"])[1]
    latency, memory = json.loads((tmp_path / "b.json").read_text())[2:4]
    assert (latency["benchmark"]["name"], latency["benchmark"]["mode"]) == ("mine", "training")
    assert (latency["metric"]["unit"], memory["metric"]["name"]) == ("us", "peak memory")
    observer, _, line = bench("--test-name", ADD[0], "--report-aibench").out.partition(" ")
    assert (observer, json.loads(line)["type"], json.loads(line)["unit"]) == ("PyTorchObserver", ADD[0], "ms")


@pytest.mark.parametrize(
    ("arguments", "counts"),
    [
        ([], [100, 100, 200, 400, 800, 1600]),
        (["--num-runs", 2, "--warmup-iterations", 0], [100, 200, 400, 800, 1600, 1600]),
        (["--iterations", 400, "--min-time-per-test", 1], [100, 400, 400, 400]),
    ],
)
def test_iteration_counts(arguments, counts):
    seen = []
    runs, _ = measuring.latencies_us(lambda count: seen.append(count) or count / 1000, flags_of(*arguments))
    assert (seen, set(runs)) == (counts, {1000})


def test_it_waits_for_the_devices_that_the_tensors_are_on(monkeypatch):
    log, device = [], types.SimpleNamespace(type="cuda")
    monkeypatch.setattr(torch.cuda, "synchronize", log.append)
    measuring.seconds_for(lambda: log.append("step"), [device], 2)
    assert log == [device, "step", "step", device]
    module = cases.OperatorCase(
        Unary, {"shape": 2, "dtype": None}, "", False, {"op_name": "cuda", "op_func": abs}
    ).build(-1)
    assert measuring.prepare(module, False, "Eager")[1] == []


def test_random_samples():
    def sample():
        probs = op_bench.attr_probs(M=[1, 0, 3])
        return op_bench.random_sample_configs(M=[1, 2, 3], N=[4], probs=probs, total_samples=400, tags=["a", "b"])

    assert sample() == sample()
    assert sample()[0][1:] == [{"N": 4}, {"tags": "a_b"}]
    assert [sum(config[0]["M"] == m for config in sample()) for m in (1, 2, 3)] == pytest.approx([100, 0, 300], abs=30)


@pytest.mark.parametrize(
    ("saved", "added"),
    [
        ("\ufeff" + ",".join(HEADER) + "\r\n,,,,,,\r\n\r\nold", "\r\n'=x,1.50000000\r\n"),
        ("\n" + ";".join(HEADER) + ";\na;1,5;2\n", "'=x;1,50000000\n"),
        ("\t".join(HEADER) + "\r\n", "'=x\t1.50000000\r\n"),
    ],
)
def test_a_csv_that_a_spreadsheet_saved(tmp_path, saved, added):
    (tmp_path / "log.csv").write_bytes(saved.encode())
    CsvLog(tmp_path / "log.csv").append(["=x", 1.5])
    assert (tmp_path / "log.csv").read_bytes() == (saved + added).encode()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_a_csv_in_another_encoding_is_left_alone(tmp_path, encoding):
    saved = (",".join(HEADER) + "\r\nPyTorch,caf\xe9\r\n").encode(encoding)
    (tmp_path / "log.csv").write_bytes(saved)
    with pytest.raises(ValueError, match="save it as UTF-8"):
        CsvLog(tmp_path / "log.csv")
    assert (tmp_path / "log.csv").read_bytes() == saved


def test_a_csv_with_another_header_is_left_alone(bench, tmp_path):
    (tmp_path / "log.csv").write_text("name,time\n")
    with pytest.raises(ValueError, match="its header is not"):
        bench("--output-csv", tmp_path / "log.csv")
    assert ((tmp_path / "log.csv").read_text(), ran) == ("name,time\n", [])


@pytest.mark.parametrize(("flag", "runtime"), [("--use-jit", "JIT"), ("--use-compile", "Compile")])
@pytest.mark.slow
def test_an_operator_benchmark_file_under_the_command(tmp_path, flag, runtime):
    (tmp_path / "pt").mkdir()
    write_script(
        tmp_path / "pt/configs.py",
        "import operator_benchmark as op_bench\nSHORT = op_bench.config_list(['N'], [[4]], ['short'])",
    )
    program = """
        import operator_benchmark as op_bench, torch
        from pt import configs
        class Scale(op_bench.TorchBenchmarkBase):
            def init(self, N):
                assert torch.get_num_threads() == 1
                self.inputs = {"x": torch.rand(N, requires_grad=self.auto_set()), "by": 2.5}
            def forward(self, x, by: float): return x.sin() * by
        op_bench.generate_pt_test(configs.SHORT, Scale)
        op_bench.generate_pt_gradient_test(configs.SHORT, Scale)
        op_bench.benchmark_runner.main()
        """
    write_script(tmp_path / "pt/scale_test.py", program)
    options = [flag, "--iterations", 5, "--warmup-iterations", 0, "--omp-num-threads", 1, "--output-json", "out.json"]
    run_python("-m", "pipeinstr", "bench", "pt/scale_test.py", *options, cwd=tmp_path, OMP_NUM_THREADS=2)
    records = json.loads((tmp_path / "out.json").read_text())
    assert [(r["test_name"], r["runtime"]) for r in records] == [
        (f"Scale_N4{end}", runtime) for end in ("", "_bwdall", "_bwd1")
    ]


def test_a_cached_input_is_never_timed_as_a_fake(bench):
    ones = functools.cache(torch.ones)

    class Cached(op_bench.TorchBenchmarkBase):
        def init(self, N):
            self.inputs = {"x": ones(N), "y": torch.ones(N, requires_grad=self.auto_set())}
            if N > 1000:
                self.set_module_name("big")

        def forward(self, x, y):
            return x * y

    op_bench.generate_pt_gradient_test(op_bench.cross_product_configs(N=[256], tags=["cached"]), Cached)
    assert bench("--tag-filter", "cached").out.count("Cached_N256_bwd") == 2
    ones.cache_clear()
    assert "init cached a tensor" in bench("--tag-filter", "cached", "--operators", "Cached", code=1).err
