"""Plots logs of eight GPUs of growing length, beside Python's `csv` reading the same files.

    python3 dev.py bench log [--hours H H ...]

Each figure is from a fresh process: the CPU time of the call, and how far it raised the peak resident size. The log
repeats ten minutes that the real writer wrote, with later times. A week is 168 hours, and takes 1 GB of disk.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path

from tests.monitor.fixtures.logs import START, training, write

GPUS, SEED_SECONDS = 8, 600
MEASURE = """
import collections, csv, json, sys, time
from ipygpu.display import figures, html
from ipygpu.monitor.log import chart, report, summary
def resident():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
sent = []
figures.show = lambda *forms: sent.append(json.dumps(forms))
path, before, began = sys.argv[1], resident(), time.process_time()
{}
print(json.dumps([time.process_time() - began, resident() - before, sum(map(len, sent))]))
"""
CALLS = (
    "log = summary.load(path); html.render(report.page(log)); chart.show(log)",
    "collections.deque(csv.reader(open(path, encoding='utf-8-sig', newline='')), 0)",
)


def lengthen(seed, path, hours):
    header, *lines = seed.read_text("utf-8").splitlines()
    middles = [line.partition(",")[2].rsplit(",", 2)[0] for line in lines]
    with path.open("w", encoding="utf-8") as file:
        print(header, file=file)
        for second in range(round(hours * 3600)):
            readable = datetime.fromtimestamp(START + second).astimezone().isoformat()
            first = second % SEED_SECONDS * GPUS
            file.writelines(
                f"{readable},{middle},{START + second},measured\n" for middle in middles[first : first + GPUS]
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hours", type=float, nargs="+", default=[2, 8, 32])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seed, path = Path(folder, "seed.csv"), Path(folder, "gpu.csv")
        history = list(training(SEED_SECONDS, GPUS))
        began = time.process_time()
        write(seed, history)
        print(f"writing a sample of {GPUS} GPUs: {(time.process_time() - began) / SEED_SECONDS * 1000:.2f} ms of CPU")
        print(
            f"{'hours':>6}{'rows':>11}{'file MB':>9}{'seconds':>9}{'csv':>7}{'ratio':>7}{'RAM MB':>8}{'chart MB':>10}"
        )
        costs = []
        for hours in options.hours:
            lengthen(seed, path, hours)
            (seconds, memory, sent), (plain, _, _) = (
                json.loads(subprocess.check_output([sys.executable, "-c", MEASURE.format(call), path]))
                for call in CALLS
            )
            rows = round(hours * 3600) * GPUS
            costs.append((rows, seconds, memory))
            print(
                f"{hours:6g}{rows:11,}{path.stat().st_size / 1e6:9.0f}{seconds:9.1f}{plain:7.1f}{seconds / plain:7.1f}"
                f"{memory / 1e6:8.0f}{sent / 1e6:10.1f}",
                flush=True,
            )
    rows, seconds, memory = (last / first for first, last in zip(costs[0], costs[-1], strict=True))
    print(f"{rows:.0f} times the rows take {seconds:.1f} times the time and {memory:.1f} times the RAM")
    print("target: time grows no faster than the rows, and RAM far slower")


if __name__ == "__main__":
    main()
