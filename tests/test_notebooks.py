"""Every notebook from top to bottom, on a machine with no GPU."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.envs import Env
from tests.support.profiles import step_times

ROOT = Path(__file__).parents[1]
TOUR = ["no-gpu", "of each step", "This is a profile of the CPU", "of RAM", "model"]
SHOWS = {
    "tour": TOUR,
    "colab": TOUR,
    "works-in-my-terminal": ["wrong-environment", "project-gpu", "no-gpu"],
    "who-has-my-memory": ["simulated", "embeddings", "Out[", "Released 128 MiB"],
    "why-is-it-slow": [
        "waits for input, mostly for `read_batch`",
        "Time by line",
        "times faster than before",
        "TensorBoard: ",
    ],
}


def cells(name):
    content = json.loads((ROOT / f"notebooks/{name}.ipynb").read_text())
    return [cell for cell in content["cells"] if cell["cell_type"] == "code"]


def test_each_notebook_is_tested_and_saved_without_outputs():
    assert {path.stem for path in (ROOT / "notebooks").glob("*.ipynb")} == set(SHOWS)
    assert not [cell for name in SHOWS for cell in cells(name) if cell["outputs"]]


def run(kernel, name):
    """What each code cell showed, by its source."""
    shown = {}
    for cell in cells(name):
        source = "".join(cell["source"]).replace("/content/ipygpu", str(ROOT))
        done = kernel.run(source)
        bundles = [*done.displays, *(result["data"] for result in done.of("execute_result"))]
        texts = [done.stream("stdout"), *(bundle.get("text/plain", "") for bundle in bundles)]
        shown[source] = " ".join(" ".join(texts).split())
    for phrase in SHOWS[name]:
        assert phrase in " ".join(shown.values())
    return shown


@pytest.fixture
def kernel(lab, cpu_env):
    lab.register("ml", cpu_env.python)
    return lab.kernel("ml", LD_LIBRARY_PATH=None)


@pytest.mark.frameworks
def test_the_wrong_kernel_is_found_and_repaired_in_a_folder_of_its_own(lab, kernel):
    before = lab.snapshot()
    shown = run(kernel, "works-in-my-terminal")
    broken, repaired = shown['ipygpu("check --kernel python3")'], shown['ipygpu("check --kernel project-gpu")']
    assert "wrong-environment" in broken
    assert "wrong-environment" not in repaired
    assert "no-gpu" in repaired
    assert lab.snapshot() == before
    assert not list(lab.temporary.glob("ipygpu-*"))


@pytest.mark.frameworks
def test_the_memory_notebook(kernel):
    shown = run(kernel, "who-has-my-memory")
    assert "Out[" in shown["del activations\n%gpumem"]


@pytest.mark.frameworks
def test_the_advice_in_the_profile_notebook_works(kernel):
    starved, fed = (text for source, text in run(kernel, "why-is-it-slow").items() if source.startswith("%%gpuprofile"))
    assert ("Pass num_parallel_calls" in starved, "Pass num_parallel_calls" in fed) == (True, False)


@pytest.mark.frameworks
def test_the_tour(kernel):
    shown = run(kernel, "tour")["%%gpuprofile\nhistory = model.fit(images, labels, verbose=0)"]
    found = kernel.json("%gpuprofile")
    assert (len(step_times(found)), found["capture"]["ended_by"]) == (1 + 20, "steps")
    assert f"TensorFlow: {found['cell']['steps']['count']} steps of" in shown


@pytest.mark.packaging
@pytest.mark.timeout(900)
def test_the_colab_notebook_in_an_environment_of_colabs_generation(lab, cpu_builds):
    """Its own install cell changes none of what is there, and then every magic works."""
    old = ["ipython==7.34.0", "ipykernel==6.17.1", "ipywidgets==7.7.1", "plotly==5.24.1"]
    env = Env.create(lab.root / "colab")
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", env.python, *old], check=True)
    (env.site / "frameworks.pth").write_text(str(cpu_builds.site))
    before = set(env.site.glob("*.dist-info"))
    lab.register("ml", env.python)
    kernel = lab.kernel("ml", LD_LIBRARY_PATH=None, **needs.package_sources())
    run(kernel, "colab")
    assert before < set(env.site.glob("*.dist-info"))
    assert "peak" in kernel.run("%%gpumem\nmore = keras.ops.ones((999, 999))").text
    assert "TensorBoard" in kernel.run("%gpuprofile --tensorboard").text


@pytest.mark.packaging
@pytest.mark.timeout(900)
def test_binders_steps_open_the_tour_beside_a_simulated_gpu(lab, ui):
    """As repo2docker does: copy the repository, install its requirements from its root, and run postBuild."""
    shutil.rmtree(lab.work)
    shutil.copytree(ROOT, lab.work, ignore=shutil.ignore_patterns(".*", "node_modules", "__pycache__"))
    env = Env.create(lab.root / "binder")
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", env.python]
    subprocess.run([*install, "-r", "binder/requirements.txt"], cwd=lab.work, check=True)
    variables = {"PATH": f"{env.prefix}/bin:/usr/bin:/bin", "LD_LIBRARY_PATH": None}
    assert lab.run("./binder/postBuild", **variables).returncode == 0
    assert not list(lab.home.rglob("*.jupyterlab-workspace"))

    ui.serve(python=env.python, **variables)
    ui.visit()
    ui.sidebar.get_by_text("simulated").first.wait_for()
    ui.page.get_by_role("heading", name="A tour of ipygpu").click()
    ui.wait_for_kernel()
    ui.page.set_viewport_size({"width": 1300, "height": 3600})
    ui.menu("Run", "runmenu:run-all")
    ui.page.get_by_text("Tensors take").wait_for(timeout=180_000)
    ui.keep("binder")
