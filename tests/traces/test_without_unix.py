"""A plain run with what Windows lacks taken away."""

import pipeinstr

WITHOUT_UNIX = """
import asyncio, ctypes, numpy, os, signal, sys, sysconfig, time, types
sysconfig.get_config_vars()
sys.modules.update(dict.fromkeys("resource fcntl pwd grp termios pipeinstr.launch._sigterm".split()))
for module, names in {
    os: "fork register_at_fork getuid sched_getaffinity getloadavg uname sysconf posix_fallocate wait4 killpg setsid",
    signal: "SIGHUP SIGKILL SIGRTMAX SIGALRM SIGUSR1 SIGCHLD SIGPIPE pthread_sigmask pthread_kill setitimer",
    time: "clock_gettime clock_gettime_ns pthread_getcpuclockid",
}.items():
    for name in names.split(): vars(module).pop(name, None)
def hide_proc(event, args):
    if event == "open" and str(args[0]).startswith("/proc"): raise FileNotFoundError(args[0])
sys.addaudithook(hide_proc)
ctypes.windll = types.SimpleNamespace(kernel32=types.SimpleNamespace(K32GetProcessMemoryInfo=lambda *_: 1))
sys.platform = "win32"
"""


def test_auto_with_memory(script, tmp_path):
    program = """
        os.environ.update(INFER_BENCHMARK="auto", INFER_BENCHMARK_MEMORY="1", INFER_BENCHMARK_OUTPUT_DIR="out")
        from pipeinstr import benchmark
        net = benchmark.timeit_with_options("net", stage="inference")(lambda: None)
        for _ in range(3): net()
        """
    assert "warning" not in script(WITHOUT_UNIX, program).stderr
    [row] = pipeinstr.load(tmp_path / "out").operations()
    assert (row["calls"], row["peak_bytes"]) == (3, 0)
