"""Times reading a large capture, the wait for a result, what profiling adds to a cell, and the lines' accuracy.

    python3 dev.py bench profile [--only reading|ranks|waiting|fitting|cost|lines|tiny]

The large captures are real ones, of Keras on the CPU, and are kept between runs.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import profile_lines, profile_ranks, turns
from tests.support.envs import Env
from tests.support.lab import Lab
from tests.truth import installs

MODEL = """
import keras, numpy as np, tensorflow as tf
layers = [keras.layers.Dense(128, "relu") for _ in range(6)]
model = keras.Sequential([keras.Input((64,)), *layers, keras.layers.Dense(1)])
model.compile("adam", "mse")
rows = tf.data.Dataset.from_tensors((np.ones((64, 64), "f"), np.ones((64, 1), "f"))).repeat()
fit = lambda steps: model.fit(rows, steps_per_epoch=steps, verbose=0, shuffle=False)
fit(50)
"""
RECORD = f"""{MODEL}
import ipygpu, shutil, sys
def record(steps):
    with ipygpu.profile(steps=0, seconds=0) as profile:
        fit(steps)
    return profile.path
per_step = record(100).stat().st_size / 100
for megabytes in (10, 100):
    shutil.move(record(round(megabytes * 1e6 / per_step)), f"{{sys.argv[1]}}/{{megabytes}}.xplane.pb")
"""
XPROF = """
import json, sys
from xprof.convert import raw_to_tool_data
page, _ = raw_to_tool_data.xspace_to_tool_data([sys.argv[1]], "overview_page", {"use_saved_result": False})
print(json.loads(page)[1]["p"]["steptime_ms_average"])
"""


def cost(lab, *argv):
    """(seconds, peak megabytes, output) of a fresh process."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began = time.perf_counter()
        child = subprocess.Popen(argv, env=lab.env, cwd=lab.work, stdout=out, stderr=err)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - began, status
        out.seek(0)
        err.seek(0)
        assert status == 0, err.read()
        return seconds, usage.ru_maxrss / 1000, out.read()


def reading(lab, env):
    captures = installs.CACHE / "captures"
    if not (captures / "100.xplane.pb").exists():
        captures.mkdir(exist_ok=True)
        cost(lab, env.python, "-c", RECORD, captures)
    for name in ("10.xplane.pb", "100.xplane.pb"):
        copy = shutil.copy(captures / name, tempfile.mkdtemp(dir=lab.root))  # XProf writes beside it
        seconds, memory, out = cost(lab, env.python, "-m", "ipygpu", "profile", copy, "--html")
        step = json.loads(cost(lab, env.python, "-m", "ipygpu", "profile", copy, "--json")[2])["steps"]["mean_ms"]
        their_seconds, their_memory, their_step = cost(lab, env.python, "-c", XPROF, copy)
        print(f"{os.path.getsize(copy) / 1e6:.0f} MB: steps of {step:.2f} ms (XProf: {their_step.strip()})")
        print(f"  ipygpu {seconds:5.1f} s {memory:6.0f} MB, a page of {len(out) // 1000} kB")
        print(f"  XProf  {their_seconds:5.1f} s {their_memory:6.0f} MB")
        print(f"  {their_seconds / seconds:.1f} times faster, in {memory / their_memory:.2f} of the memory")


def waiting(lab, _):
    kernel = lab.kernel("ml")
    kernel.run(f"%load_ext ipygpu\n{MODEL}")
    waits = []
    for _ in range(6):
        # The fit ends within the bounds, so the time to stop the profiler counts too.
        cell = kernel.run("%%gpuprofile\nfit(15)\nprint(flush=True)")
        arrivals = {message["msg_type"]: message["received"] for message in cell.messages}
        waits.append(arrivals["display_data"] - arrivals["stream"])
    print(f"from the cell's end to the result: {waits[0]:.2f} s at first, then {statistics.median(waits[1:]):.2f} s")


def fitting(lab, _):
    print("a fit takes", turns.cost_of_profiling(lab, MODEL, "fit({});", trial=3000))


def main():
    every = (reading, waiting, fitting, profile_lines.cost, profile_lines.lines, profile_lines.tiny)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*parts, "ranks"])
    only = parser.parse_args().only
    if only in (None, "ranks"):
        profile_ranks.main()
    if only == "ranks":  # it needs no framework
        return
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder), "")
        env = Env.create(lab.root / "ml").with_ipygpu()
        (env.site / "frameworks.pth").write_text(str(installs.cpu_builds().site))
        lab.register("ml", env.python)
        try:
            for name, part in parts.items():
                if only in (None, name):
                    part(lab, env)
        finally:
            lab.close()
    print("targets: at 100 MB, 5 times faster in 0.20 of the memory; a result within 1 s; a fit 1.05 times as long")
    print("         a cell 1.05 times as long, with lines within 5 points; tiny operations within 400 MB and 3 s")


if __name__ == "__main__":
    main()
