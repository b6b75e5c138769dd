"""Opens memory snapshots of 25, 50 and 100 MB, beside plain `pickle.load` on the same files.

    python3 dev.py bench snapshot [--rounds N]

Real PyTorch writes them on the runtime stand-in, while it trains a model of distilgpt2's shape. Each figure is the
median over fresh processes: the CPU time of the call, and how far it raised the process's peak resident size.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.truth import installs, trainers

MEGABYTES = (25, 50, 100)
RECORD = """
import os, sys, torch
from transformers import GPT2Config, GPT2LMHeadModel
torch.cuda.memory._record_memory_history()
model = GPT2LMHeadModel(GPT2Config(n_layer=6)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
tokens = torch.zeros(4, 256, dtype=torch.long, device="cuda")
steps, size = 0, 0
for megabytes in (3, *map(int, sys.argv[1:])):
    while steps < (round(megabytes * 1e6 / size) if size else 10):
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        steps += 1
    torch.cuda.memory._dump_snapshot(f"{megabytes}.pickle")
    size = os.path.getsize(f"{megabytes}.pickle") / steps
print(torch.cuda.memory_stats()["requested_bytes.all.peak"])
"""
MEASURE = """
import json, pickle, sys, time
import ipygpu.gpumem.snapshots
def resident():
    return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
path, before, began = sys.argv[1], resident(), time.process_time()
result = {}
print(json.dumps([time.process_time() - began, resident() - before, getattr(getattr(result, "peak", 0), "bytes", 0)]))
"""
CALLS = ("ipygpu.load_snapshot(path); result.to_html()", "pickle.load(open(path, 'rb'))")


def record(folder):
    """Gives the allocator's own peak."""
    torch, built = installs.get("torch-2.14.1"), folder / "standin"
    subprocess.run(["sh", Path(__file__).parents[1] / "tests/standin/build_runtime.sh", torch.site, built], check=True)
    variables = os.environ | {
        "PYTHONPATH": str(trainers.get().site),
        "LD_LIBRARY_PATH": str(built / "lib"),
        "LD_PRELOAD": str(built / "libruntime.so"),
        "TRANSFORMERS_VERBOSITY": "error",
    }
    argv = [torch.python, "-c", RECORD, *map(str, MEGABYTES)]
    return int(subprocess.check_output(argv, env=variables, cwd=folder))


def measure(path, rounds):
    """For each call, its seconds, its bytes and the peak that it found. They take turns, to meet the same drift."""
    runs = [
        [json.loads(subprocess.check_output([sys.executable, "-c", MEASURE.format(call), path])) for call in CALLS]
        for _ in range(rounds)
    ]
    return [list(map(statistics.median, zip(*one, strict=True))) for one in zip(*runs, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        true_peak = record(Path(folder))
        print(f"{'file MB':>8}{'seconds':>10}{'pickle':>10}{'ratio':>8}{'RAM MB':>10}{'pickle':>10}{'ratio':>8}")
        costs = []
        for megabytes in MEGABYTES:
            path = Path(folder, f"{megabytes}.pickle")
            (seconds, memory, peak), (plain_seconds, plain_memory, _) = measure(path, options.rounds)
            assert peak == true_peak, (peak, true_peak)
            size = path.stat().st_size
            costs.append((seconds / size, memory / size))
            print(
                f"{size / 1e6:8.0f}{seconds:10.2f}{plain_seconds:10.2f}{seconds / plain_seconds:8.1f}"
                f"{memory / 1e6:10.0f}{plain_memory / 1e6:10.0f}{memory / plain_memory:8.1f}",
                flush=True,
            )
    time, memory = (last / first for first, last in zip(costs[0], costs[-1], strict=True))
    print(f"for each byte, the largest takes {time:.2f} times the time and {memory:.2f} times the RAM of the smallest")
    print("target: both near 1, which is linear growth")


if __name__ == "__main__":
    main()
