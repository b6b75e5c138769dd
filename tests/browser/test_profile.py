"""A capture and TensorBoard in JupyterLab, under a base_url, with only Jupyter's port in reach."""

import os
import re
import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support import cells, gpu_runs, layouts
from tests.support.captures import kineto, torch_steps
from tests.support.ui import THEMES

pytestmark = pytest.mark.browser

SET_UP = """%load_ext ipygpu
import time, keras, numpy as np, tensorflow as tf

def augment(images, labels):
    slow = lambda batch: (time.sleep(0.1), batch)[1]
    return tf.ensure_shape(tf.numpy_function(slow, [images], tf.float32), images.shape), labels

dataset = tf.data.Dataset.from_tensors((np.ones((64, 784), "f"), np.ones((64, 1), "f"))).repeat(25).map(augment)
model = keras.Sequential([keras.Input((784,)), keras.layers.Dense(128, name="hidden"), keras.layers.Dense(1)])
model.compile("sgd", "mse")"""


@pytest.mark.frameworks
@pytest.mark.timeout(400)
@pytest.mark.parametrize(("theme", "proxy"), [("light", True), ("dark", False)])
def test_the_summary_the_timeline_and_tensorboard(lab, ui, cpu_env, theme, proxy):
    lab.register("ml", cpu_env.python)
    server = ui.serve(theme=theme, TF_CPP_MIN_LOG_LEVEL=3, PYTHONWARNINGS="ignore", LD_LIBRARY_PATH=None)
    if proxy:
        ui.page.route(lambda url: urlsplit(url).port != server.port, lambda route: route.abort())
    else:
        ui.page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", lambda route: route.abort())
    board = (
        "%gpuprofile --tensorboard"
        if proxy
        else "%env TENSORBOARD_PROXY_URL=http://127.0.0.1:%PORT%/\n%gpuprofile --tensorboard"
    )
    ui.page.set_viewport_size({"width": 1240, "height": 2200})
    ui.run_notebook([SET_UP, "%%gpuprofile\nmodel.fit(dataset, verbose=0);", board])

    cell = ui.page.locator(".jp-Cell").nth(1)
    expect(cell).to_contain_text(re.compile(r"\d\d% of each step waits for input, mostly for \S+, line 5"))
    expect(cell.locator(".js-plotly-plot .legend")).to_contain_text("waits for input")
    frame = ui.page.locator('iframe[title="TensorBoard"]')
    assert frame.get_attribute("src").startswith("/user/a/proxy/") == proxy
    overview = frame.content_frame.frame_locator("iframe").locator("performance-summary")
    expect(overview).to_contain_text(re.compile(r"Average Step Time\D*[1-9]"))
    ui.keep(f"profile-{theme}", clip=cell.bounding_box())
    ui.keep(f"tensorboard-{theme}", clip=frame.bounding_box())

    if proxy:
        path = urlsplit(frame.get_attribute("src")).path.removeprefix("/user/a/")
        assert server.request(path)[0] == 403, "Jupyter's token and the ticket are not the secret"


def test_the_timeline_zooms_and_has_a_picture_where_plotly_is_absent(lab, ui, env):
    layouts.write(lab.work / "trace.json", kineto(torch_steps(8, waiting=600, copying=90, computing=250)).decode())
    lab.register("ml", env.with_ipygpu().python)
    ui.serve()
    ui.run_notebook(["%load_ext ipygpu", "%gpuprofile trace.json"])
    ticks = ui.page.locator(".js-plotly-plot .xtick")
    expect(ticks.first).to_have_text("0 ms")
    box = ui.page.locator(".js-plotly-plot .nsewdrag").bounding_box()
    ui.page.mouse.move(box["x"] + 300, box["y"] + 20)
    ui.page.mouse.down()
    ui.page.mouse.move(box["x"] + 400, box["y"] + 20, steps=4)
    ui.page.mouse.up()
    expect(ticks.first).not_to_have_text("0 ms")

    ui.page.set_content(lab.cli("profile", "trace.json", "--html").stdout)
    assert ui.page.get_by_alt_text("timeline").evaluate("image => image.decode().then(() => image.height)") > 50
    ui.keep("profile-page")


SLOW_LINE = """%load_ext ipygpu
import time, ipygpu
PAUSE = 0.06

def clean(rows):
    time.sleep(PAUSE)  # <b>stands for</b> $slow$ work
    return [row.strip().lower() for row in rows if row and not row.startswith("#") and len(row) < 100_000]"""
LOOP = """%%gpuprofile
for rows in ipygpu.steps([["A ", "b"] * 9000] * 12):
    rows = clean(rows)
    time.sleep(0.01)
PAUSE = 0"""


@pytest.mark.parametrize("theme", THEMES)
def test_the_lines_and_the_comparison(lab, ui, env, theme):
    cells.training(lab.work / "before", clean=lambda step: 228)
    cells.training(lab.work / "after", clean=lambda step: 12, gpu=24)
    lab.register("ml", env.with_ipygpu().python)
    ui.serve(theme=theme)
    ui.page.set_viewport_size({"width": 1000, "height": 2600})
    ui.run_notebook([SLOW_LINE, LOOP, "%gpuprofile before", "%gpuprofile before after"])
    plain, on_gpu, comparison = (ui.page.locator(".jp-Cell").nth(index) for index in (1, 2, 3))
    expect(plain).to_contain_text(re.compile(r"% of each step is in clean, line 6"))
    expect(plain.locator(".ipygpu tr", has_text="time.sleep(PAUSE)  # <b>stands for</b> $slow$").last).to_contain_text(
        "%)"
    )
    expect(on_gpu.locator(".ipygpu tr", has_text="loss.item()")).to_contain_text("waits for the GPU's earlier work")
    expect(comparison).to_contain_text("6.8 times faster than before: 257 to 38 ms a step")

    # So much of the cell changes that only its identity in the notebook can tell that it is the same.
    plain.locator(".cm-content").click()
    ui.page.keyboard.press("Control+End")
    ui.page.keyboard.insert_text("\n# " + " ".join(f"word{number}" for number in range(14)))
    ui.page.keyboard.press("Control+Enter")
    expect(plain).to_contain_text(re.compile(r"times faster than the last run.*What changed", re.DOTALL))
    ui.keep_cells(f"lines-{theme}")

    ui.page.set_viewport_size({"width": 480, "height": 3400})
    for page in ui.page.locator(".jp-OutputArea .ipygpu").all():
        assert page.evaluate("page => page.scrollWidth <= page.clientWidth + 1")
    ui.keep_cells(f"lines-narrow-{theme}")


@pytest.mark.parametrize("theme", THEMES)
def test_the_ranks_of_a_job(lab, ui, env, theme):
    gpu_runs.job(lab.work / "job", [1000, 1200, 61_000, 900], world_size=6)
    sources = ["%load_ext ipygpu", "%gpuprofile job"]
    if traces := os.environ.get("IPYGPU_TRACES"):
        shutil.copytree(f"{traces}/torch_hta_sampled_2ranks", lab.work / "logs/profiler", copy_function=shutil.copyfile)
        sources.append("%gpuprofile logs/profiler")
    lab.register("ml", env.with_ipygpu().python)
    ui.serve(theme=theme)
    ui.page.set_viewport_size({"width": 1100, "height": 3600})
    ui.run_notebook(sources)
    cell = ui.page.locator(".jp-Cell").nth(1)
    expect(cell).to_contain_text("The other ranks wait for rank 2.")
    expect(cell.locator(".ipygpu tr", has_text="rank 2 (straggler)")).to_contain_text("66%")
    expect(cell).to_contain_text("2 of the 6 ranks are missing.")
    expect(ui.page.locator(".jp-Cell").nth(len(sources) - 1).locator(".js-plotly-plot .legend")).to_contain_text(
        "communication"
    )
    for index in range(1, len(sources)):
        ui.keep(f"ranks-{index}-{theme}", clip=ui.page.locator(".jp-Cell").nth(index).bounding_box())
