"""The sidebar's cost to a Jupyter server, beside jupyterlab-nvdashboard's, on 8 stand-in GPUs.

    python3 dev.py bench monitor [--seconds N]

Latency is that of an unrelated request, with 10 clients that each follow memory and utilisation once a second,
as a ratio to the same server with none. Spells with and without clients alternate.
"""

import argparse
import asyncio
import contextlib
import http.client
import multiprocessing
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from tornado.httpclient import AsyncHTTPClient
from tornado.websocket import websocket_connect

from ipygpu.monitor.history import DAY, HOUR, History
from ipygpu.monitor.samples import Sample
from ipygpu.system.nvml import Gpu
from tests.support.desk import QUIET
from tests.support.lab import Lab
from tests.support.servers import TOKEN, Scenario, Server
from tests.truth import installs

ROOT = Path(__file__).parents[1]
CLIENTS = 10
GPUS = "count=8;used_mib=9000;util=80"
SLOW_MS = 2


async def ipygpu_client(url):
    for tick in range(10**6):
        for path in ["sample", *["history?seconds=600"] * (tick % 5 == 0)]:
            await AsyncHTTPClient().fetch(f"{url}ipygpu/api/{path}", headers={"Authorization": f"token {TOKEN}"})
        await asyncio.sleep(1)


async def nvdashboard_client(url):
    sockets = [
        await websocket_connect(f"ws{url[4:]}nvdashboard/{it}?token={TOKEN}") for it in ("gpu_usage", "gpu_utilization")
    ]
    while True:
        for socket in sockets:
            assert await socket.read_message()


def run_clients(client, url):
    async def staggered(index):
        await asyncio.sleep(index / CLIENTS)
        await client(url)

    async def everyone():
        await asyncio.gather(*map(staggered, range(CLIENTS)))

    asyncio.run(everyone())


@contextlib.contextmanager
def watched_by(client, server):
    process = multiprocessing.Process(target=run_clients, args=(client, server.url))
    process.start()
    time.sleep(2)
    yield
    assert process.is_alive(), "a client failed"
    process.terminate()
    process.join()


def latencies(server, seconds):
    connection, found = http.client.HTTPConnection("127.0.0.1", server.port), []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        began = time.perf_counter()
        connection.request("GET", "/user/a/api/kernels", headers={"Authorization": f"token {TOKEN}"})
        connection.getresponse().read()
        found.append(time.perf_counter() - began)
        time.sleep(random.uniform(0.005, 0.015))
    return found


def compare_latency(lab, scenario, name, client, python, seconds):
    for slow in (0, SLOW_MS):
        scenario.set(f"{GPUS};slow_ms={slow}")
        idle, loaded = [], []
        for _ in range(3):
            server = Server(lab, python=python)  # a fresh one, so that "idle" has no sampler running
            latencies(server, 0.5)
            idle += latencies(server, seconds)
            with watched_by(client, server):
                loaded += latencies(server, seconds)
            server.stop()
        ratio, worst = statistics.median(loaded) / statistics.median(idle), statistics.quantiles(loaded, n=100)[98]
        print(
            f"{name:12} NVML call {slow} ms: idle {statistics.median(idle) * 1000:.2f} ms, "
            f"median ratio {ratio:.2f}, 99th percentile {worst * 1000:.0f} ms"
        )


def sampling_cost(lab, scenario, seconds):
    server = Server(lab)
    scenario.set(f"{GPUS};procs={server.holder('a.ipynb')[2]}:4000,{server.holder('b.ipynb')[2]}:4000")
    server.sample()  # one request keeps it sampling for over a minute
    time.sleep(3)
    process = psutil.Process(server.process.pid)

    def on_cpu():
        return sum(
            int(Path(f"/proc/{process.pid}/task/{it.id}/schedstat").read_text().split()[0]) for it in process.threads()
        )

    before = on_cpu()
    time.sleep(seconds)
    print(f"whole server while sampling: {(on_cpu() - before) / seconds / 1e7:.2f}% of a core")
    server.stop()


def change_to_screen(lab, scenario):
    server = Server(lab, app="jupyterlab")
    _, client, pid = server.holder("busy.ipynb")
    client.execute("while True: pass")
    delays = []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
        page.goto(f"{server.url}lab?token={TOKEN}")
        page.locator('.lm-TabBar-tab[data-id="ipygpu-sidebar"]').click()
        for size in range(100, 121):
            time.sleep(random.uniform(0, 1))
            scenario.set(f"{GPUS};procs={pid}:{size}")
            began = time.monotonic()
            page.wait_for_function(f"document.querySelector('#ipygpu-sidebar').textContent.includes('{size} MiB')")
            delays.append(time.monotonic() - began)
    server.stop()
    print(f"on screen, in a busy cell: median {statistics.median(delays[1:]):.2f} s, worst {max(delays[1:]):.2f} s")


def memory_over_a_day():
    tracemalloc.start()
    history, sizes = History(), {}
    for second in range(DAY + 1):
        history.add(
            Sample(second, "ok", gpus=tuple(Gpu("0", f"GPU-{it}", "GPU", second, utilization=it) for it in range(8)))
        )
        if second in (60, HOUR, DAY):
            sizes[second] = tracemalloc.get_traced_memory()[0] // 1000
    tracemalloc.stop()
    print(f"history in kB, by simulated second: {sizes}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="the length of each spell")
    seconds = parser.parse_args().seconds
    rival = installs.cached(
        "nvdashboard", lambda it: installs.with_uv(it, None, ["jupyterlab", "jupyterlab-nvdashboard==0.15.0"])
    )
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        subprocess.run(["sh", ROOT / "tests/standin/build.sh", root / "driver"], check=True)
        lab = Lab(root, root / "driver/lib")
        scenario = Scenario(lab)
        try:
            compare_latency(lab, scenario, "ipygpu", ipygpu_client, sys.executable, seconds)
            compare_latency(lab, scenario, "nvdashboard", nvdashboard_client, rival.python, seconds)
            sampling_cost(lab, scenario, 7 * seconds)
            change_to_screen(lab, scenario)
        finally:
            lab.close()
    memory_over_a_day()
    bundles = {
        "ipygpu": ROOT / "labextension/built",
        "nvdashboard": rival.prefix / "share/jupyter/labextensions/jupyterlab-nvdashboard",
    }
    print(
        "bundle in kB:",
        {name: sum(it.stat().st_size for it in top.glob("static/*.js")) // 1000 for name, top in bundles.items()},
    )
    print("targets: median ratio at most 1.2, under 1% of a core, on screen within 2 s, flat history, under 70 kB")


if __name__ == "__main__":
    main()
