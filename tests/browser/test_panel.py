"""`%gpuwatch` in real JupyterLab."""

import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.envs import Env
from tests.support.servers import Scenario

pytestmark = pytest.mark.browser
HOLD = "import ctypes; ctypes.CDLL('libcuda.so.1')\n%load_ext ipygpu\n"


def server_without_widgets(lab):
    """The same packages under another prefix, which has JupyterLab's own files and no extensions."""
    env = Env.create(lab.root / "server").with_ipygpu()
    return {"python": env.python, "JUPYTERLAB_DIR": Path(sys.prefix, "share/jupyter/lab")}


@pytest.mark.parametrize("has_widgets", [True, False])
def test_it_updates_during_a_cell_and_looks_old_after_a_restart(lab, ui, env, has_widgets):
    scenario = Scenario(lab, "count=2;gpu0.used_mib=2048;gpu0.procs=self:1024")
    lab.register("ml", env.with_ipygpu().python, env={"CUDA_VISIBLE_DEVICES": "0"})
    ui.serve(theme="light" if has_widgets else "dark", **{} if has_widgets else server_without_widgets(lab))
    cells = [HOLD + "%config GpuMagics.quiet_after = 1\n%gpuwatch", "import time; time.sleep(200)"]
    ui.run_notebook(cells, wait=False)
    panel = ui.page.locator(".ipygpu-panel")
    expect(panel).to_contain_text("this kernel1.0 GiB")
    expect(ui.page.get_by_role("button", name="Check this kernel")).to_have_count(int(has_widgets))
    scenario.set("count=2;gpu0.used_mib=9000;gpu0.procs=self:8192;gpu0.util=80")
    expect(panel).to_contain_text("this kernel8.0 GiB")
    expect(panel).to_contain_text(
        re.compile("GPU 0: Stand-in GPUthis kernel may use it.*GPU 1: [^:]*hidden from", re.DOTALL)
    )
    ui.page.wait_for_timeout(8000)  # longer than a panel lasts without an update
    expect(panel.locator(".ipygpu-old")).to_be_hidden()
    expect(panel.locator(".ipygpu-readings")).to_have_css("opacity", "1")
    expect(panel).not_to_contain_text("Paused")
    ui.keep_cells(f"panel-{'widget' if has_widgets else 'html'}")

    (kernel,) = ui.server.request("api/kernels")[1]
    ui.server.request(f"api/kernels/{kernel['id']}/restart", "POST")
    expect(panel.locator(".ipygpu-old")).to_be_visible()
    expect(panel.locator(".ipygpu-readings")).to_have_css("opacity", "0.45")


def test_the_check_is_one_click_away_and_the_figure_shows(lab, ui, env):
    lab.bashrc(f"export LD_LIBRARY_PATH={env.move('libcufft.so*', lab.home / 'cuda')}")
    lab.register("ml", env.with_ipygpu().python)
    ui.serve(STANDIN="used_mib=5000;util=40")
    ui.run_notebook([HOLD + "%gpuwatch", "import time; time.sleep(3)", "import ipygpu; ipygpu.watch().figure()"])
    expect(ui.page.locator(".js-plotly-plot")).to_contain_text("[2]")
    ui.page.get_by_role("button", name="Check this kernel").click()
    expect(ui.page.locator(".ipygpu")).to_contain_text("Your terminal finds cuFFT, and this kernel does not.")
    ui.keep("panel-check")

    ui.page.locator(".jp-Cell .cm-content").nth(1).fill("%gpuwatch")
    ui.page.keyboard.press("Control+Enter")
    expect(ui.page.locator(".ipygpu-panel").first).to_contain_text("Stopped: a newer panel has taken over.")
    expect(ui.page.locator(".ipygpu-panel")).to_have_count(2)
    expect(ui.page.get_by_role("button", name="Check this kernel")).to_have_count(1)
    expect(ui.page.locator(".ipygpu")).to_contain_text("Your terminal finds cuFFT")
