"""Times `%gpucheck` beside importing TensorFlow and listing its GPUs, in real kernels over the stand-in.

    python3 dev.py bench check [--all-frameworks] [--rounds N]

Each figure is the median over fresh kernels, timed inside the kernel, with bytecode already compiled.
"""

import argparse
import compileall
import json
import statistics
import subprocess
import tempfile
from pathlib import Path

import ipygpu
from tests.support.lab import Lab
from tests.truth import installs

TENSORFLOW = "import tensorflow as tf; tf.config.list_physical_devices('GPU')"
ALL_FRAMEWORKS = ["tensorflow[and-cuda]==2.21.0", "torch==2.14.1", "jax[cuda12]==0.10.2"]


def timed(kernel, code):
    kernel.run(f"from time import perf_counter as _now; _began = _now()\n{code}\n_took = _now() - _began")
    return kernel.value("_took")


def measure(lab, rounds):
    times = {}
    for _ in range(rounds + 1):
        kernel = lab.kernel("ml")
        for name, code in {
            "%load_ext ipygpu": "%load_ext ipygpu",
            "%gpucheck, first": "%gpucheck",
            "%gpucheck, again": "%gpucheck",
            "TensorFlow's import and listing": TENSORFLOW,
        }.items():
            times.setdefault(name, []).append(timed(kernel, code))
        kernel.stop()
    return {name: statistics.median(values[1:]) for name, values in times.items()}  # the first warms the disk


def time_to_first_output(lab):
    """Seconds until something is shown, with a driver that takes five to answer."""
    kernel = lab.kernel("ml", STANDIN="cuinit_ms=5000")
    kernel.run("%load_ext ipygpu")
    arrivals = {message["msg_type"]: message["received"] for message in kernel.run("%gpucheck").messages}
    return arrivals["display_data"] - arrivals["execute_input"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all-frameworks", action="store_true", help="with CUDA builds of all three installed")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.all_frameworks:
        source = installs.cached("all-frameworks", installs.with_uv, None, ALL_FRAMEWORKS)
    else:
        source = installs.get("tensorflow-2.21.0")
    compileall.compile_dir(Path(ipygpu.__file__).parent, quiet=1)

    with tempfile.TemporaryDirectory(dir=installs.CACHE) as folder:
        root = Path(folder)
        subprocess.run(["sh", Path(__file__).parents[1] / "tests/standin/build.sh", root / "driver"], check=True)
        lab = Lab(root, root / "driver/lib")
        lab.register("ml", installs.clone(source, root / "ml").with_ipygpu().python)
        try:
            found = lab.json("check", "--kernel", "ml")["frameworks"]
            times, first_output = measure(lab, options.rounds), time_to_first_output(lab)
        finally:
            lab.close()

    print("installed:", json.dumps(found))
    baseline = times["TensorFlow's import and listing"]
    for name, seconds in times.items():
        print(f"{name:34}{seconds * 1000:8.0f} ms{seconds / baseline:8.3f}")
    print(f"{'first output, with a slow driver':34}{first_output * 1000:8.0f} ms")
    print("targets: %gpucheck at most 0.100 of TensorFlow, %load_ext under 30 ms, first output under 1000 ms")


if __name__ == "__main__":
    main()
