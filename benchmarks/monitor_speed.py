"""The sidebar's cost to a Jupyter server, beside jupyterlab-nvdashboard's, on 8 stand-in GPUs.

    python3 dev.py bench monitor [--seconds N]

Latency is that of an unrelated request, with 10 clients that each follow memory and utilisation once a second,
as a ratio to the same server before they came. It takes about four minutes, and exits 1 if a target is missed.
"""

import argparse
import asyncio
import contextlib
import gc
import http.client
import json
import multiprocessing
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil
from playwright.sync_api import sync_playwright
from tornado.httpclient import AsyncHTTPClient
from tornado.websocket import websocket_connect

from ipygpu.monitor import samples
from ipygpu.monitor.history import DAY, HOUR, History
from ipygpu.monitor.sources import Machine
from tests.support import needs
from tests.support.lab import Lab
from tests.support.servers import TOKEN, Scenario, Server
from tests.support.ui import QUIET, JupyterUI
from tests.truth import installs

ROOT = Path(__file__).parents[1]
CLIENTS, ROUNDS, CHANGES = 10, 3, 12
GPUS = "count=8;used_mib=9000;util=80"
SLOW_MS = 2
CROWD = 500
HOLD = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(flush=True); input()"


async def ipygpu_client(url):
    async def get(path):
        return await AsyncHTTPClient().fetch(f"{url}ipygpu/api/{path}", headers={"Authorization": f"token {TOKEN}"})

    for tick in range(10**6):
        sample = json.loads((await get("sample")).body)
        assert tick < 2 or (sample["fresh"] and len(sample["devices"]) == 8)
        if tick % 5 == 0:
            await get("history?seconds=600")
        await asyncio.sleep(1)


async def nvdashboard_client(url):
    sockets = [
        await websocket_connect(f"ws{url[4:]}nvdashboard/{route}?token={TOKEN}")
        for route in ("gpu_usage", "gpu_utilization")
    ]
    while True:
        for socket in sockets:
            assert await socket.read_message()


def run_clients(client, url, count):
    async def staggered(index):
        await asyncio.sleep(index / count)
        await client(url)

    async def everyone():
        await asyncio.gather(*map(staggered, range(count)))

    asyncio.run(everyone())


@contextlib.contextmanager
def watched_by(client, server, count=CLIENTS):
    process = multiprocessing.get_context("fork").Process(target=run_clients, args=(client, server.url, count))
    process.start()
    try:
        time.sleep(2)  # until the last one has had a reading
        yield
        assert process.is_alive(), "a client failed"
    finally:
        process.kill()
        process.join()


def latencies(server, seconds):
    found, deadline = [], time.monotonic() + seconds
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        while time.monotonic() < deadline:
            began = time.perf_counter()
            connection.request("GET", "/user/a/api/kernels", headers={"Authorization": f"token {TOKEN}"})
            assert connection.getresponse().read() == b"[]"
            found.append(time.perf_counter() - began)
            time.sleep(random.uniform(0.005, 0.015))
    return found


def latency_ratios(lab, scenario, name, client, python, seconds):
    idle, loaded = [], {0: [], SLOW_MS: []}
    for _ in range(ROUNDS):
        scenario.set(GPUS)
        server = Server(lab, python=python)  # a fresh one, so that "idle" has no sampler running
        latencies(server, 1)
        idle += latencies(server, seconds)
        with watched_by(client, server):
            for slow, found in loaded.items():
                scenario.set(f"{GPUS};slow_ms={slow}")
                found.extend(latencies(server, seconds))
        server.stop()
    usual = statistics.median(idle)
    ratios = [statistics.median(found) / usual for found in loaded.values()]
    for (slow, found), ratio in zip(loaded.items(), ratios, strict=True):
        print(
            f"{name:12} NVML calls +{slow} ms: median {ratio:.2f} times idle ({usual * 1000:.2f} ms), "
            f"99th percentile {sorted(found)[len(found) * 99 // 100] * 1000:.0f} ms"
        )
    return ratios


def busy_gpus(lab):
    """Four processes on each GPU. In a variable: the stand-in would open a file a thousand times for each sample."""
    holders = [lab.start(sys.executable, "-c", HOLD) for _ in range(4)]
    for holder in holders:
        holder.stdout.readline()
    return {"STANDIN": f"{GPUS};procs={','.join(f'{holder.pid}:2000' for holder in holders)}", "STANDIN_FILE": None}


def crowded_gpus(lab):
    """CROWD real processes, each with the driver loaded, spread over the GPUs."""
    preload = {"LD_PRELOAD": lab.driver / "libcuda.so.1"}
    script = f"for _ in $(seq {CROWD}); do cat <&3 >/dev/null & echo $!; done 3<&0"
    starter = lab.start("sh", "-c", script, **preload)  # they end when its input is closed
    pids = [int(starter.stdout.readline()) for _ in range(CROWD)]
    lists = (f"gpu{gpu}.procs={','.join(f'{pid}:100' for pid in pids[gpu::8])}" for gpu in range(8))
    return {"STANDIN": ";".join((GPUS, *lists)), "STANDIN_FILE": None}


def sampling_cost(lab, gpus, seconds):
    server = Server(lab, **gpus)
    process = psutil.Process(server.process.pid)

    def on_cpu():
        return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))

    def percent():
        before = on_cpu()
        time.sleep(seconds)
        return (on_cpu() - before) / seconds / 1e7

    server.holder("train.ipynb")
    with watched_by(ipygpu_client, server, 1):
        serving = percent()
    sampling = percent()  # it goes on for over a minute after the last request
    sample = server.sample()
    server.stop()
    holders = [holder for device in sample["devices"] for holder in device["holders"] if holder["pids"]]
    assert sample["age"] < 2
    assert not [holder for holder in holders if holder["name"].startswith("process ")], "some were not identified"
    print(
        f"the whole server with {len({holder['name'] for holder in holders})} GPU processes, of a core: "
        f"{sampling:.2f}% sampling, {serving:.2f}% when it also serves a sidebar"
    )
    return sampling, serving


def change_to_screen(lab, scenario):
    delays = []
    scenario.set(GPUS)
    with sync_playwright() as playwright:
        ui = JupyterUI(lab, playwright.chromium.launch(executable_path=needs.chromium(), args=QUIET))
        _, client, pid = ui.serve().holder("busy.ipynb")
        client.execute("while True: pass")
        ui.visit()
        ui.open_sidebar()
        ui.sidebar.get_by_text("GPU 7").wait_for()
        for size in range(100, 100 + CHANGES):
            time.sleep(random.uniform(0, 1))
            scenario.set(f"{GPUS};procs={pid}:{size}")
            began = time.monotonic()
            ui.page.wait_for_function(f"document.querySelector('#ipygpu-sidebar').textContent.includes('{size} MiB')")
            delays.append(time.monotonic() - began)
    ui.server.stop()
    print(f"on screen, in a busy cell: median {statistics.median(delays):.2f} s, worst {max(delays):.2f} s")
    return max(delays)


def simulate_a_day():
    """A sample for each second. To fit in the run, the driver is read and the answers are made for one in 60."""
    machine, history, sizes = Machine(), History(), []
    for second in range(DAY + 1):
        if second % 60 == 0:
            sample = machine.read(may_wake=True)
            assert (len(sample.gpus), len(sample.identities)) == (8, 4)
            json.dumps([samples.to_dict(sample, {}), history.to_dict(second - 120)])
        history.add(replace(sample, time=second))
        if second in (HOUR, DAY // 2, DAY):
            gc.collect()
            sizes.append(psutil.Process().memory_info().rss)
    print(json.dumps(sizes))


def growth_over_a_day(lab, gpus):
    done = lab.run(
        sys.executable,
        "-c",
        "from benchmarks.monitor_speed import simulate_a_day; simulate_a_day()",
        PYTHONPATH=ROOT,
        **gpus,
    )
    assert done.returncode == 0, done.stderr
    sizes = json.loads(done.stdout)
    print("resident memory after 1, 12 and 24 simulated hours:", ", ".join(f"{size / 1e6:.1f} MB" for size in sizes))
    return sizes[-1] / sizes[0]


def bundle_size(name, folder):
    size = sum(path.stat().st_size for path in folder.glob("static/*.js")) / 1000
    print(f"{name:12} bundle: {size:.0f} kB")
    return size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2.5, help="how long each measurement lasts")
    seconds = parser.parse_args().seconds
    nvdashboard = installs.cached(
        "nvdashboard", installs.with_uv, None, ["jupyterlab", "jupyterlab-nvdashboard==0.15.0"]
    )
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        subprocess.run(["sh", ROOT / "tests/standin/build.sh", root / "driver"], check=True)
        with contextlib.closing(Lab(root, root / "driver/lib")) as lab:
            scenario, gpus = Scenario(lab), busy_gpus(lab)
            ratios = latency_ratios(lab, scenario, "ipygpu", ipygpu_client, sys.executable, seconds)
            latency_ratios(lab, scenario, "nvdashboard", nvdashboard_client, nvdashboard.python, seconds)
            targets = {
                "median latency within 1.2 times idle": max(ratios) <= 1.2,
                "sampling under 1% of a core": sampling_cost(lab, gpus, 4 * seconds)[0] < 1,
                f"under 3% with {CROWD} processes": max(sampling_cost(lab, crowded_gpus(lab), 8 * seconds)) < 3,
                "on screen within 2 s": change_to_screen(lab, scenario) <= 2,
                "memory flat, to 1%": growth_over_a_day(lab, gpus) < 1.01,
                "bundle under 70 kB": bundle_size("ipygpu", ROOT / "labextension/built") < 70,
            }
    bundle_size("nvdashboard", nvdashboard.prefix / "share/jupyter/labextensions/jupyterlab-nvdashboard")
    for target, is_met in targets.items():
        print(f"{'met' if is_met else 'MISSED':7}{target}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
