"""The report in real JupyterLab. Set IPYGPU_SCREENSHOTS to a folder to keep the pictures."""

import json
import os
import sys
import time

import pytest

from tests.support import layouts, needs

pytestmark = pytest.mark.browser
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
CONTRAST = """element => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).reduce((sum, part) => sum + part / 765, 0);
    const page = document.querySelector('.jp-Notebook');
    return Math.abs(light(getComputedStyle(element).color) - light(getComputedStyle(page).backgroundColor));
}"""


@pytest.fixture
def open_notebook(lab):
    from playwright.sync_api import sync_playwright

    def run(env, cells, theme, **variables):
        lab.register("ml", env.python)
        cells = [
            {"cell_type": "code", "source": it, "metadata": {}, "outputs": [], "execution_count": None} for it in cells
        ]
        metadata = {"kernelspec": {"name": "ml", "display_name": "Ml"}}
        (lab.work / "train.ipynb").write_text(
            json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4})
        )
        settings = lab.home / ".jupyter/lab/user-settings/@jupyterlab/apputils-extension"
        layouts.write(settings / "themes.jupyterlab-settings", json.dumps({"theme": f"JupyterLab {theme.title()}"}))
        layouts.write(
            settings / "notification.jupyterlab-settings", json.dumps({"fetchNews": "false", "checkForUpdates": False})
        )
        options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.extension_manager=readonly"]
        servers.append(lab.start(sys.executable, "-m", "jupyterlab", *options, **variables))
        while (
            not (found := [path.read_text() for path in lab.home.glob(".local/share/jupyter/runtime/jpserver-*.json")])
            or not found[0]
        ):
            assert servers[-1].poll() is None, servers[-1].stderr.read()
            time.sleep(0.1)
        server = json.loads(found[0])
        page = browser.new_page(viewport={"width": 1240, "height": 1300})
        page.goto(f"{server['url']}lab/tree/train.ipynb?token={server['token']}")
        page.get_by_text("Ml | Idle").wait_for(timeout=90_000)
        page.keyboard.press("Control+b")
        page.locator(".jp-Cell .jp-InputPrompt").first.click()
        page.get_by_role("menuitem", name="Run", exact=True).click()
        page.locator('.lm-Menu-item[data-command="runmenu:run-all"]').click()
        page.get_by_text(f"[{len(cells)}]:").wait_for(timeout=90_000)
        return page

    servers = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.program("chromium"), args=QUIET)
        yield run
        browser.close()
    for server in servers:
        server.terminate()
        server.wait(30)


def keep(page, name):
    if folder := os.environ.get("IPYGPU_SCREENSHOTS"):
        first, last = (page.locator(".jp-Cell").nth(index).bounding_box() for index in (0, -1))
        page.screenshot(path=f"{folder}/{name}.png", clip=first | {"height": last["y"] + last["height"] - first["y"]})


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_a_fault_is_shown_and_repaired(lab, make_env, open_notebook, theme):
    env = make_env("home/envs/ml").with_ipygpu()
    layouts.asker(env.site, without=["cusolver"])
    page = open_notebook(env, ["%load_ext ipygpu\n%gpucheck", "%gpufix"], theme, PATH=f"{env.prefix}/bin:/usr/bin:/bin")
    broken, repaired = page.locator(".ipygpu").all()
    assert "cuSOLVER is installed, but TensorFlow does not look where it is." in broken.inner_text()
    assert "Repaired. TensorFlow 2.21.0 is ready" in repaired.inner_text()
    assert broken.locator("b").first.evaluate(CONTRAST) > 0.7
    keep(page, f"repair-{theme}")
    assert "libcufft.so.11" not in broken.inner_text()
    broken.get_by_text("details").click()
    assert "libcufft.so.11" in broken.inner_text()
    keep(page, f"details-{theme}")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_terminal_is_shown_beside_the_kernel_and_values_stay_text(lab, make_env, open_notebook, theme):
    env = make_env("home/envs/ml").with_ipygpu()
    folder = env.move("libcupti.so*", lab.home / "cuda/extras/CUPTI/lib64")
    odd = "$a_1$<img src=x>"
    lab.bashrc(f"export LD_LIBRARY_PATH={folder} CUDA_HOME='{odd}'")
    cells = ["%load_ext ipygpu\n%gpucheck", "%gpucheck --all-kernels", "%%capture\n%gpufix", "%gpucheck"]
    page = open_notebook(env, cells, theme)
    reports = page.locator(".ipygpu")
    assert "Your terminal finds CUPTI, and this kernel does not." in reports.first.inner_text()
    assert odd in reports.first.inner_text()
    assert reports.locator("img, mjx-container, script").count() == 0
    assert reports.last.inner_text().startswith("✓")
    keep(page, f"terminal-{theme}")
