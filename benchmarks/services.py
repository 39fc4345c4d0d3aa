"""How much of a FastAPI service's throughput is left under `auto`, and under OpenTelemetry's instrumentation.

It needs wrk. The variants take turns, and each figure is the median of its rounds' ratios to the plain service.
"""

import argparse
import http.client
import os
import re
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

APPLICATION = """
import os
from fastapi import FastAPI

app = FastAPI()

@app.get("/empty")
async def empty():
    return {}

if os.environ["ROUTE"] == "model":
    import torch
    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4))).eval()
    inputs = torch.ones(int(os.environ["ROWS"]), 512)

    @app.get("/model")
    def predict():
        with torch.inference_mode():
            return {"y": float(model(inputs)[0, 0])}

if os.environ["VARIANT"] == "OpenTelemetry":
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider

    FastAPIInstrumentor.instrument_app(app, tracer_provider=TracerProvider())  # with no exporter, its cheapest form
"""
VARIANTS = ("plain", "auto", "OpenTelemetry")
WARM_UP_S = 15  # in its first seconds of work, a service is sampled more often and keeps every request
# Whether glibc gives a tensor's pages back after each request depends on all that was allocated before, and changes the
# model's speed by a tenth either way.
STEADY_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**30)}
CONNECTIONS = {"empty": 8, "model": 1}


def rows_for_10_ms() -> int:
    import torch

    torch.set_num_threads(1)
    model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))
    times = []
    with torch.inference_mode():
        for _ in range(30):
            start = time.perf_counter()
            model(torch.ones(256, 512))
            times.append(time.perf_counter() - start)
    return round(256 * 0.010 / statistics.median(times))


def start(folder: str, route: str, variant: str, rows: int) -> tuple[subprocess.Popen[bytes], str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    variables = {"ROUTE": route, "VARIANT": variant, "ROWS": str(rows), **STEADY_MALLOC}
    variables["INFER_BENCHMARK"] = "auto" if variant == "auto" else ""
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "app:app",
        "--host",
        "127.0.0.1",
        "--port",
        str(port),
        "--no-access-log",
    ]
    quiet = subprocess.DEVNULL
    server = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=quiet, stderr=quiet)
    while server.poll() is None:
        try:
            http.client.HTTPConnection("127.0.0.1", port).connect()
            return server, f"http://127.0.0.1:{port}/{route}"
        except ConnectionError:
            time.sleep(0.1)
    raise SystemExit(f"The {variant} server did not start. `make bench` installs what it needs.")


def requests_a_second(url: str, connections: int, seconds: int) -> float:
    printed = subprocess.check_output(["wrk", "-t1", f"-c{connections}", f"-d{seconds}", url], text=True)
    assert "Non-2xx" not in printed, printed
    return float(re.findall(r"Requests/sec:\s+([\d.]+)", printed)[0])


def measure(folder: str, route: str, rounds: int, seconds: int) -> None:
    rows = rows_for_10_ms() if route == "model" else 0
    servers = {}
    rates: dict[str, list[float]] = {variant: [] for variant in VARIANTS}
    try:
        for variant in VARIANTS:
            server, url = servers[variant] = start(folder, route, variant, rows)
            requests_a_second(url, CONNECTIONS[route], WARM_UP_S)
            server.send_signal(signal.SIGSTOP)  # or else one that is not being measured would take from the others
        for _ in range(rounds):
            for variant, (server, url) in servers.items():
                server.send_signal(signal.SIGCONT)
                rates[variant].append(requests_a_second(url, CONNECTIONS[route], seconds))
                server.send_signal(signal.SIGSTOP)
    finally:
        for server, _ in servers.values():
            server.kill()
            server.wait()
    print(f"{route} route: {statistics.median(rates['plain']):,.0f} requests a second")
    for variant in VARIANTS[1:]:
        ratios = [rate / plain for rate, plain in zip(rates[variant], rates["plain"], strict=True)]
        low, median, high = statistics.quantiles(ratios)
        print(f"  {variant} keeps {median:.0%} (quartiles {low:.0%} to {high:.0%})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", nargs="*", default=list(CONNECTIONS))
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--seconds", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "app.py").write_text(APPLICATION)
        for route in arguments.routes:
            measure(folder, route, arguments.rounds, arguments.seconds)


if __name__ == "__main__":
    main()
