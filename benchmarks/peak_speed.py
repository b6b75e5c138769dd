"""Times `%%gpumem`'s recording of PyTorch's allocator, and measures its RAM, over the CUDA runtime stand-in.

    python3 dev.py bench peak [--rounds N]

The stand-in's kernels take no time, so a step there is all Python and launches. That is the worst case for a ratio.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.support import runtime

SET_UP = """
import psutil, re, time, torch
from transformers import GPT2Config, GPT2LMHeadModel
model = GPT2LMHeadModel(GPT2Config(n_layer=6)).cuda()
optimizer, ids = torch.optim.AdamW(model.parameters()), torch.zeros(4, 1024, dtype=torch.long, device="cuda")
def train(steps):
    times = []
    for _ in range(steps):
        began = time.perf_counter()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        times.append(time.perf_counter() - began)
    return times
train(5);
"""
PEAK_RSS = r"int(re.search(r'VmHWM:\s*(\d+)', open('/proc/self/status').read())[1]) / 1024"


def run_cell(kernel, steps, magic):
    """A step's mean time, and the rest of the wait. It is sent as a user's cell is, so its stacks are as deep."""
    began = time.perf_counter()
    kernel.run(f"{magic}\ntimes = train({steps})", timeout=600)
    waited, in_steps = time.perf_counter() - began, kernel.value("sum(times)")
    return in_steps / steps, waited - in_steps


def time_steps(kernel, rounds):
    """Plain and recorded cells alternate, so that both meet the same drift."""
    pairs = [(run_cell(kernel, 20, "")[0], run_cell(kernel, 20, "%%gpumem")[0]) for _ in range(rounds)]
    plain = statistics.median(plain for plain, _ in pairs)
    ratio = statistics.median(recorded / plain for plain, recorded in pairs)
    print(f"A step of distilgpt2 takes {plain * 1000:.1f} ms, and {ratio:.2f} times as long while it is recorded.")


def measure_growth(kernel):
    kernel.run("open('/proc/self/clear_refs', 'w').write('5');")  # forgets the peak of building the model
    before = kernel.value("psutil.Process().memory_info().rss / 2**20")
    for steps in (20, 200, 1000, 5000):
        step, afterwards = run_cell(kernel, steps, "%%gpumem")
        print(
            f"{steps:>5} steps: the explanation takes {afterwards:.2f} s, which is {afterwards / (step * steps):.0%} "
            f"of their time. The kernel's peak RAM has grown by {kernel.value(PEAK_RSS) - before:.0f} MiB."
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=50)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        lab = runtime.new_lab(Path(folder), Path(tempfile.mkdtemp(dir=folder)))
        try:
            kernel = runtime.Machine(lab, 16384).kernel()
            kernel.run(SET_UP)
            time_steps(kernel, rounds)
            measure_growth(kernel)
        finally:
            lab.close()


if __name__ == "__main__":
    main()
