"""Reading a job's ranks, beside HolisticTraceAnalysis (HTA).

Each rank is a copy of one public capture, from the folder that IPYGPU_TRACES names.
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.truth import installs

CAPTURE = "torch_hta_df_index_resolver.json.gz"
HTA_VERSION = "0.5.0"
HEAD_BYTES = 2**14
# By default it drops the last step, which ipygpu keeps.
HTA = """
import json, sys
from hta.trace_analysis import TraceAnalysis
table = TraceAnalysis(trace_dir=sys.argv[1], include_last_profiler_step=True).get_temporal_breakdown(visualize=False)
print(json.dumps((table[["compute_time(us)", "non_compute_time(us)", "idle_time(us)"]] / 1000).values.tolist()))
"""
# The report's own figures leave out warm-up. These cover what HTA's do: from the GPU's first event to its last.
SAME_SPAN = """
import json, pathlib, sys
from ipygpu.profiling.traces import files
from ipygpu.profiling.traces.model import Kind
rows = []
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    trace = files.read(path)
    [device] = trace.devices
    compute, busy = trace.during(Kind.KERNEL, device=device).total, trace.during(*Kind, device=device)
    idle = int(busy.ends[-1] - busy.starts[0]) - busy.total
    rows.append([compute / 1e6, (busy.total - compute) / 1e6, idle / 1e6])
print(json.dumps(rows))
"""


def make_ranks(capture, folder, count, packed):
    """Only the head differs from rank to rank, and gzip files can be joined, so the rest is packed once."""
    folder.mkdir()
    with gzip.open(capture) as source, tempfile.TemporaryFile() as rest:
        head = source.read(HEAD_BYTES)
        if packed:
            with gzip.GzipFile(fileobj=rest, mode="wb", compresslevel=6) as packer:
                shutil.copyfileobj(source, packer)
        else:
            shutil.copyfileobj(source, rest)
        for rank in range(count):
            job = json.dumps({"backend": "nccl", "rank": rank, "world_size": count}).encode()
            own, found = re.subn(rb'("distributedInfo": )\{.*?\}', rb"\1" + job, head)
            assert found == 1
            with (folder / f"rank-{rank}.json{'.gz' if packed else ''}").open("wb") as file:
                file.write(gzip.compress(own) if packed else own)
                rest.seek(0)
                shutil.copyfileobj(rest, file)
        return source.tell()


def shared_out(process):
    """The memory of it and its workers. A page that several of them share counts once."""
    total = 0
    with suppress(psutil.Error):
        for member in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += member.memory_full_info().pss
    return total


def run(argv, watch_memory=False):
    """(seconds, CPU seconds, peak megabytes, output). Watching takes time, so it needs a run of its own."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began, peak = time.perf_counter(), 0
        child = psutil.Popen(argv, stdout=out, stderr=err, stdin=subprocess.DEVNULL)
        while not (ended := os.wait4(child.pid, os.WNOHANG if watch_memory else 0))[0]:
            peak = max(peak, shared_out(child))
            time.sleep(0.02)
        seconds, (_, status, usage) = time.perf_counter() - began, ended
        child.wait()
        out.seek(0)
        err.seek(0)
        assert status == 0, err.read()
        # The samples may miss a short peak, but the kernel knows that of the largest process.
        return seconds, usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss * 1024) / 1e6, out.read()


def ipygpu(folder, form):
    return [sys.executable, "-m", "ipygpu", "profile", folder, form]


def compare(folder, python):
    """Returns ipygpu's megabytes."""
    costs, outputs = [], []
    for name, argv in (("ipygpu", ipygpu(folder, "--json")), ("HTA", [python, "-c", HTA, folder])):
        memory = run(argv, watch_memory=True)[2]  # first, so that both are timed with their bytecode compiled
        seconds, cpu, _, out = run(argv)
        print(f"  {name:6} {seconds:5.1f} s ({cpu:4.1f} s of CPU) {memory:6.0f} MB")
        costs.append((seconds, memory))
        outputs.append(out)
    (seconds, memory), (their_seconds, their_memory) = costs
    print(f"  {their_seconds / seconds:.1f} times faster, in {memory / their_memory:.2f} of the memory")
    ours = json.loads(run([sys.executable, "-c", SAME_SPAN, folder])[3])
    theirs = json.loads(outputs[1].splitlines()[-1])
    assert len(json.loads(outputs[0])["ranks"]) == len(ours) == len(theirs)
    for name, rows in (("ipygpu", ours), ("HTA", theirs)):
        for compute, other, idle in sorted(set(map(tuple, rows))):
            print(f"  {name:6} compute {compute:.3f} ms, other work {other:.3f} ms, idle {idle:.3f} ms")
    return memory


def main():
    capture = Path(os.environ.get("IPYGPU_TRACES", ""), CAPTURE)
    if not capture.is_file():
        print("ranks: skipped. Set IPYGPU_TRACES to a folder with the public captures (see CONTRIBUTING.md).")
        return
    python = installs.cached("hta", installs.with_uv, None, [f"HolisticTraceAnalysis=={HTA_VERSION}"]).python
    with tempfile.TemporaryDirectory() as root:
        for name in ("plain", "packed"):
            size = make_ranks(capture, Path(root, name), 8, name == "packed")
            print(f"8 ranks of {size / 1e6:.0f} MB, {name}, beside HTA {HTA_VERSION} on {os.cpu_count()} cores:")
            memory = compare(Path(root, name), python)
        make_ranks(capture, Path(root, "many"), 64, packed=True)
        seconds, _, most, out = run(ipygpu(Path(root, "many"), "--json"), watch_memory=True)
        assert len(json.loads(out)["ranks"]) == 64
        page = run(ipygpu(Path(root, "many"), "--html"))[3].encode()
        print(f"64 ranks, packed: {seconds:.1f} s, {most:.0f} MB ({most / memory:.2f} of that at 8),", end=" ")
        print(f"a page of {len(page) // 1000} kB")
    print("targets: 5 times faster in 0.25 of the memory; at 64 ranks no more memory than at 8, and a page under 1 MB")
