"""`ipygpu watch` beside nvitop, and `ipygpu watch --once` beside gpustat, on 8 stand-in GPUs.

    python3 dev.py bench terminal [--seconds N]

Sixteen real processes hold the GPUs, two of them the kernels of a real Jupyter server. The live views run at the same
time, in pseudo-terminals of one size, and each refreshes once a second. What the server spends on naming the notebooks
counts as ipygpu's. It takes about two minutes, and exits 1 if a target is missed.
"""

import argparse
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.gpu_processes import gpu_process
from tests.support.lab import Lab
from tests.support.servers import Server
from tests.support.terminal import Terminal
from tests.truth import installs

ROOT = Path(__file__).parents[1]
RIVALS = ["nvitop==1.7.2", "gpustat==1.1.1"]
IPYGPU = Path(sys.executable).with_name("ipygpu")
# In a variable: the stand-in would open a file for each call, which would count against whoever makes more calls.
GPUS = "count=8;name=Stand-in A100;total_mib=81920"
WINDOWS = ((80, 24), (120, 60))
ROUNDS = 15


def busy_machine(lab):
    """(the scenario, the server, the PIDs that are not kernels)."""
    server = Server(lab)
    kernels = [server.holder(path)[2] for path in ("a/train.ipynb", "b/train.ipynb")]
    jobs = [gpu_process(lab) for _ in range(14)]
    pids = kernels + jobs
    holders = ";".join(f"gpu{gpu}.procs={pids[gpu]}:30000,{pids[gpu + 8]}:9000" for gpu in range(8))
    return f"{GPUS};used_mib=39000;util=70;util_swing=25;{holders}", server, jobs


def cpu_seconds(pid):
    """The process's own clock, which also counts its threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)


def cpu_ratio(lab, nvitop, machine, window, seconds):
    scenario, server, jobs = machine
    settings = {"columns": window[0], "rows": window[1], "STANDIN": scenario}
    ours = Terminal(lab, IPYGPU, "watch", **settings)
    theirs = Terminal(lab, nvitop, "--monitor", "--interval", "1", **settings)
    ours.shows("a/train.ipynb", "b/train.ipynb", *(f"({pid})" for pid in jobs))
    # In the small window, nvitop has no room for the processes.
    theirs.shows("NVITOP", "38.09GiB", *(map(str, jobs) if window[1] > 24 else ()))
    time.sleep(3)  # starting is not measured here
    pids = ours.process.pid, server.process.pid, theirs.process.pid
    before, sent = list(map(cpu_seconds, pids)), [len(ours.received), len(theirs.received)]
    time.sleep(seconds)
    view, naming, rival = (100 * (cpu_seconds(pid) - used) / seconds for pid, used in zip(pids, before, strict=True))
    rates = [(len(terminal.received) - start) / seconds for terminal, start in zip((ours, theirs), sent, strict=True)]
    for terminal in (ours, theirs):
        assert terminal.process.poll() is None, terminal.text
        terminal.close()
    ratio = (view + naming) / rival
    print(
        f"{window[0]} by {window[1]}, of a core: ipygpu {view:.2f}% and its server {naming:.2f}%, nvitop {rival:.2f}%: "
        f"{ratio:.2f} times. Bytes a second: {rates[0]:.0f} and {rates[1]:.0f}."
    )
    return ratio


def once_ratio(lab, gpustat, title, scenario, we_show, they_show):
    """From starting each command until it has exited. They take turns, and the first turn compiles the bytecode."""
    commands = {(IPYGPU, "watch", "--once"): we_show, (gpustat, "--show-pid"): they_show}
    times = {command: [] for command in commands}
    for _ in range(ROUNDS + 1):
        for command, wanted in commands.items():
            began = time.perf_counter()
            done = lab.run(*command, STANDIN=scenario)
            times[command].append(time.perf_counter() - began)
            assert done.returncode == 0, done.stderr
            assert all(part in done.stdout for part in wanted), done.stdout
    ours, theirs = (statistics.median(found[1:]) for found in times.values())
    print(
        f"one reading, {title}: ipygpu {ours * 1000:.0f} ms, gpustat {theirs * 1000:.0f} ms: {ours / theirs:.2f} times"
    )
    return ours / theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="how long the live views are measured")
    seconds = parser.parse_args().seconds
    rivals = installs.cached("terminal-rivals", installs.with_uv, None, RIVALS).prefix / "bin"
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        subprocess.run(["sh", ROOT / "tests/standin/build.sh", root / "driver"], check=True)
        with contextlib.closing(Lab(root, root / "driver/lib")) as lab:
            # The lab has no PYTHONDONTWRITEBYTECODE. This keeps everyone's bytecode out of the checkout.
            lab.env["PYTHONPYCACHEPREFIX"] = root / "bytecode"
            machine = scenario, _, jobs = busy_machine(lab)
            every_gpu = [f"[{gpu}] Stand-in A100" for gpu in range(8)]
            we_show, they_show = ["a/train.ipynb", *(f"({pid})" for pid in jobs)], [f"/{pid}(" for pid in jobs]
            once = once_ratio(lab, rivals / "gpustat", "8 GPUs", scenario, we_show, every_gpu + they_show)
            # gpustat sleeps for 0.1 s on each GPU, to measure its processes' CPU. One GPU is therefore its best case.
            once_ratio(lab, rivals / "gpustat", "1 GPU", f"{scenario};count=1", we_show[:1], every_gpu[:1])
            live = [cpu_ratio(lab, rivals / "nvitop", machine, window, seconds) for window in WINDOWS]
    targets = {
        "at most half of nvitop's CPU": max(live) <= 0.5,
        "--once no later than gpustat": once <= 1,
    }
    for target, is_met in targets.items():
        print(f"{'met' if is_met else 'MISSED':7}{target}")
    return int(not all(targets.values()))


if __name__ == "__main__":
    sys.exit(main())
