"""Times `%gpumem` and `--track` in real kernels, with CPU builds of the frameworks, over the stand-in driver.

    python3 dev.py bench memory [--rounds N]

Each figure is timed inside the kernel. "first" is the median over fresh kernels, and includes ipygpu's imports.
"""

import argparse
import compileall
import statistics
import subprocess
import tempfile
from pathlib import Path

import ipygpu
from benchmarks.check_speed import timed
from tests.support.envs import Env
from tests.support.lab import Lab
from tests.truth import installs

# Each has 1,000 tensors.
MODELS = {
    "PyTorch": "from torch import nn; model = nn.Sequential(*(nn.Linear(64, 64) for _ in range(500)))",
    "Keras on TensorFlow": (
        "import keras; model = keras.Sequential([keras.Input([64]), *(keras.layers.Dense(64) for _ in range(500))])"
    ),
    "JAX": "import jax.numpy as jnp; model = [{'w': jnp.ones((64, 64)), 'b': jnp.ones(64)} for _ in range(500)]",
}
MILLION_OBJECTS = "class Small:\n    def __init__(self): self.loop = self\ncrowd = [Small() for _ in range(10**6)]"
TIME_THE_HOOKS = """
import time
def timing(trigger, spent):
    def timed_trigger(event, *arguments):
        began = time.perf_counter()
        trigger(event, *arguments)
        if event.endswith('_run_cell'):
            spent.append(time.perf_counter() - began)
    return timed_trigger
spent = []
get_ipython().events.trigger = timing(get_ipython().events.trigger, spent)
"""


def time_in_hooks(kernel, cells=200):
    """The median time that a cell spends in all the hooks before and after it."""
    for _ in range(cells):
        kernel.run("pass")
    spent = kernel.value(f"spent[-{2 * cells + 1}:-1]")
    return statistics.median(before + after for before, after in zip(spent[::2], spent[1::2], strict=True))


def measure(lab, model, rounds):
    first = []
    for attempt in range(rounds):
        kernel = lab.kernel("ml")
        kernel.run(f"%load_ext ipygpu\n{model}")
        first.append(timed(kernel, "%gpumem"))
        if attempt < rounds - 1:
            kernel.stop()
    again = [timed(kernel, "%gpumem") for _ in range(9)]
    report = kernel.json("%gpumem")
    assert (report["holders"][0]["count"], report["unfinished"]) == (1000, []), report["summary"]
    kernel.run(TIME_THE_HOOKS)
    plain = time_in_hooks(kernel)
    kernel.run("%gpumem --track")
    tracking = time_in_hooks(kernel) - plain
    kernel.run(MILLION_OBJECTS)
    crowd = max(timed(kernel, "%gpumem") for _ in range(3))
    kernel.stop()
    return statistics.median(first), statistics.median(again), tracking, crowd


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    builds = installs.cpu_builds()
    compileall.compile_dir(Path(ipygpu.__file__).parent, quiet=1)
    print(f"{'ms':20}{'first':>10}{'again':>10}{'--track':>10}{'a million objects':>20}")
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        subprocess.run(["sh", Path(__file__).parents[1] / "tests/standin/build.sh", root / "driver"], check=True)
        lab = Lab(root, root / "driver/lib")
        env = Env.create(root / "ml").with_ipygpu()
        (env.site / "frameworks.pth").write_text(str(builds.site))
        lab.register("ml", env.python)
        try:
            for name, model in MODELS.items():
                first, again, tracking, crowd = (1000 * seconds for seconds in measure(lab, model, options.rounds))
                print(f"{name:20}{first:10.0f}{again:10.0f}{tracking:10.2f}{crowd:20.0f}", flush=True)
        finally:
            lab.close()
    print("targets: %gpumem under 200 ms, --track under 2 ms a cell, a million objects within the budget of 1000 ms")


if __name__ == "__main__":
    main()
