"""Times the first `%gpucheck` of a large environment beside importing its GPU libraries, in real kernels.

    python3 dev.py bench libraries [--rounds N]

It then adds packages that have nothing to do with the GPU, to show how the time grows with the number of files.
"""

import argparse
import compileall
import statistics
import subprocess
import tempfile
from pathlib import Path

import ipygpu
from benchmarks.check_speed import timed
from tests.support import layouts
from tests.support.lab import Lab
from tests.truth import data_science, installs

IMPORTS = f"import {', '.join(data_science.GPU_PACKAGES)}"
ADDED_PACKAGES, FILES_IN_EACH, LIBRARIES_IN_EACH = 100, 1000, 20


def measure(lab: Lab, rounds: int, cells: dict[str, str]) -> dict[str, float]:
    times: dict[str, list[float]] = {}
    for _ in range(rounds + 1):
        kernel = lab.kernel("ml", KERAS_BACKEND="torch")
        kernel.run("%load_ext ipygpu")
        for name, code in cells.items():
            times.setdefault(name, []).append(timed(kernel, code))
        kernel.stop()
    return {name: statistics.median(values[1:]) for name, values in times.items()}  # the first compiles bytecode


def add_other_packages(site: Path) -> None:
    library = layouts.library(site / "other.so", "int nothing;")
    for number in range(ADDED_PACKAGES):
        folder = site / f"other{number}"
        files = [layouts.write(folder / f"part{index}.py", "pass") for index in range(FILES_IN_EACH)]
        for index in range(LIBRARIES_IN_EACH):
            files.append(folder / f"part{index}.so")
            files[-1].hardlink_to(library)
        layouts.distribution(site, folder.name, "1.0", files)
        layouts.write(site / f"{folder.name}-1.0.dist-info/WHEEL", "Tag: cp311-cp311-linux_x86_64\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    source = data_science.get()
    compileall.compile_dir(Path(ipygpu.__file__).parent, quiet=1)

    with tempfile.TemporaryDirectory(dir=installs.CACHE) as folder:
        root = Path(folder)
        subprocess.run(["sh", Path(__file__).parents[1] / "tests/standin/build.sh", root / "driver"], check=True)
        lab, env = Lab(root, root / "driver/lib"), installs.clone(source, root / "ml").with_ipygpu()
        lab.register("ml", env.python)
        try:
            found = lab.json("check", "--kernel", "ml")["libraries"]
            print(f"{len(list(env.site.glob('*.dist-info')))} packages, with these GPU libraries: {', '.join(found)}")
            cells = {"%gpucheck, first": "%gpucheck", "%gpucheck, again": "%gpucheck", "the imports": IMPORTS}
            times = measure(lab, rounds, cells)
            add_other_packages(env.site)
            more = f"%gpucheck, first, with {ADDED_PACKAGES * FILES_IN_EACH:,} more files"
            times |= measure(lab, rounds, {more: "%gpucheck"})
        finally:
            lab.close()

    for name, seconds in times.items():
        print(f"{name:44}{seconds * 1000:8.0f} ms{seconds / times['the imports']:8.3f}")
    print("target: the first %gpucheck at most 0.100 of the imports")


if __name__ == "__main__":
    main()
