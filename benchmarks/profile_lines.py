"""The parts of the profile's benchmark that are about the whole cell: its lines, and the bound on memory."""

import time

from benchmarks import turns

# Each kind of line times itself, so the truth comes from the same run as the profile. The calls are short, because
# that is where a sampler goes wrong: it tends to find the thread wherever the GIL is released.
PLANTED = """
import collections, ipygpu, pstats, time, torch
torch.set_num_threads(1)
matrix, net = torch.ones(220, 220), torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(4)))
optimizer, spent = torch.optim.SGD(net.parameters(), 0.0), collections.Counter()
def from_last_profile():
    times = collections.Counter()
    for line in ipygpu.load_profile("gpu-profiles").to_dict()["lines"]:
        times[line["function"]] += line["with_calls_ms"]
    return times
def square(number):
    return number * number
def python():
    return sum([square(number) for number in range(20_000)])
def sleep():
    time.sleep(0.001)
def product():
    return matrix @ matrix @ matrix @ matrix
def train():
    optimizer.zero_grad(); net(matrix[:8, :32]).sum().backward(); optimizer.step()
def work(rounds):
    spent.clear()
    for _ in range(rounds):
        for part in (python, sleep, product, train):
            began = time.perf_counter()
            part()
            spent[part.__name__] += time.perf_counter() - began
work(50)
"""
WITH_PYINSTRUMENT = """
import pyinstrument
with pyinstrument.Profiler(async_mode="disabled") as profiler:
    work({})
def walk(frame):
    seen[frame.function] += frame.time
    for child in frame.children: walk(child)
seen = collections.Counter()
walk(profiler.last_session.root_frame())
"""
# (the cell, an expression for the seconds that it gives each function)
TOOLS = {
    "no profiler": ("work({})", "spent"),
    "%%gpuprofile": (
        "%%gpuprofile\nwork({})",
        "from_last_profile()",
    ),
    "%%prun": (
        "%%prun -q -D stats\nwork({})",
        "{key[2]: row[3] for key, row in pstats.Stats('stats').stats.items() if 'ipykernel' in key[0]}",
    ),
    "pyinstrument": (WITH_PYINSTRUMENT, "seen"),
}
TINY = """
import pathlib, time, torch
def megabytes(name):
    return int(pathlib.Path("/proc/self/status").read_text().split(name)[1].split()[0]) / 1000
x = torch.ones(4)
"""


def _shares(times, names):
    return {name: 100 * times.get(name, 0) / sum(times.get(other, 0) for other in names) for name in names}


def _worst(shares, truth):
    return max(abs(shares[name] - truth[name]) for name in truth)


def cost(lab, _):
    print("the cell takes", turns.cost_of_profiling(lab, PLANTED, "work({})", trial=500))


def lines(lab, _):
    """The runs follow one another, so their times are rough. `cost` measures ours closely."""
    rounds = plain = truth = None
    for name, (cell, reading) in TOOLS.items():
        kernel = lab.kernel("ml")
        kernel.run(f"%load_ext ipygpu\n{PLANTED}\nwork(500)")
        rounds = rounds or round(60 * 500 / kernel.value("sum(spent.values())"))
        began = time.perf_counter()
        kernel.run(cell.format(rounds), timeout=900)
        seconds, spent = time.perf_counter() - began, kernel.value("spent")
        shares = _shares(kernel.value(reading), spent)
        kernel.stop()
        plain, truth = plain or seconds, truth or shares
        print(
            f"{name}: {seconds:.1f} s, {seconds / plain:.2f} times as long; its worst line is off by "
            f"{_worst(shares, _shares(spent, spent)):.1f} points from the same run, "
            f"and {_worst(shares, truth):.1f} from the run with no profiler"
        )


def tiny(lab, _):
    kernel = lab.kernel("ml")
    kernel.run(f"%load_ext ipygpu\n{TINY}")
    before = kernel.value("megabytes('VmRSS:')")
    cell = kernel.run(
        "%%gpuprofile\nend = time.time() + 30\nwhile time.time() < end:\n    y = x + x\nprint(flush=True)"
    )
    printed = next(each for each in cell.messages if each["content"].get("name") == "stdout")
    wait = max(each["received"] for each in cell.messages if each["msg_type"] == "display_data") - printed["received"]
    peak, after = (kernel.value(f"megabytes('{name}:')") - before for name in ("VmHWM", "VmRSS"))
    print(f"30 s of tiny operations add {peak:.0f} MB, of which {after:.0f} MB stay; the result takes {wait:.2f} s")
