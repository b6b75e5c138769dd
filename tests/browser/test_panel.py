"""`%gpuwatch` in real JupyterLab."""

import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import layouts
from tests.support.envs import Env
from tests.support.servers import Scenario, until
from tests.support.ui import THEMES

pytestmark = pytest.mark.browser
HOLD = "import ctypes; ctypes.CDLL('libcuda.so.1')\n%load_ext ipygpu\n"
EIGHT_GPUS = (
    "count=8;name=NVIDIA A100-SXM4-80GB;total_mib=81920;gpu0.used_mib=41000;gpu0.procs=self:40000;gpu0.util=87;"
    "gpu2.used_mib=79000;gpu2.procs=4000001:78000;gpu2.util=100;gpu2.throttle=4;gpu5.error=15;"
    "gpu3.used_mib=20000;gpu3.procs=4000002:12000,4000003:8000;gpu3.util=31;"
    f"gpu6.used_mib=50000;gpu6.util=64;gpu6.procs={','.join(f'{4000100 + n}:{1000 + n}' for n in range(40))}"
)
A_DAY_AHEAD = "const now = Date.now; Date.now = () => now() + 86400e3"
# Counts the frames that are painted with no live panel, or with the cell under it in a new place.
WATCH_FRAMES = """() => {
  const isLive = label => label.checkVisibility({visibilityProperty: true});
  const place = () => document.querySelectorAll('.jp-Cell')[1].getBoundingClientRect().top, first = place();
  window.badFrames = 0;
  (function look() {
    window.badFrames += ![...document.querySelectorAll('.ipygpu-panel-now')].some(isLive) || place() !== first;
    requestAnimationFrame(look);
  })();
}"""


def server_without_widgets(lab):
    """The same packages under another prefix, which has JupyterLab's own files and no extensions."""
    env = Env.create(lab.root / "server").with_ipygpu()
    return {"python": env.python, "JUPYTERLAB_DIR": Path(sys.prefix, "share/jupyter/lab")}


def shown_panel(ui):
    return ui.page.locator(".ipygpu-panel:visible")


def check_button(ui):
    return ui.page.get_by_role("button", name="Check this kernel")


def expect_live(panel):
    expect(panel.locator(".ipygpu-panel-now")).to_be_visible()
    expect(panel.locator(".ipygpu-panel-old")).to_be_hidden()
    expect(panel.locator(".ipygpu-readings")).to_have_css("opacity", "1")


def expect_old(panel):
    expect(panel.locator(".ipygpu-panel-old")).to_be_visible()
    expect(panel.locator(".ipygpu-panel-now")).to_be_hidden()
    expect(panel.locator(".ipygpu-readings")).to_have_css("opacity", "0.6")


def keep_panel(ui, name):
    if ui.keeps_pictures:
        ui.keep(name, clip=ui.page.locator(".jp-Cell:visible").first.bounding_box())


@pytest.mark.parametrize("has_widgets", [True, False])
def test_it_updates_during_a_cell_says_why_a_gpu_fails_and_looks_old_after_a_restart(lab, ui, env, has_widgets):
    scenario = Scenario(lab, "count=2;gpu0.used_mib=2048;gpu0.procs=self:1024")
    lab.register("ml", env.with_ipygpu().python, env={"CUDA_VISIBLE_DEVICES": "0"})
    ui.serve(theme="light" if has_widgets else "dark", **{} if has_widgets else server_without_widgets(lab))
    ui.page.add_init_script(A_DAY_AHEAD)
    cells = [HOLD + "%config GpuMagics.quiet_after = 1\n%gpuwatch", "import time; time.sleep(200)"]
    ui.run_notebook(cells, wait=False)
    panel = shown_panel(ui)
    gpus = panel.locator(".ipygpu-gpu")
    expect(panel).to_contain_text("this kernel 1.0 GiB")
    expect(check_button(ui)).to_have_count(int(has_widgets))
    if has_widgets:
        expect(check_button(ui)).to_be_disabled()
        expect(ui.page.get_by_text("Available when the running cell ends.")).to_be_visible()
    scenario.set("count=2;gpu0.used_mib=9000;gpu0.procs=self:8192;gpu0.util=80")
    expect(panel).to_contain_text("this kernel 8.0 GiB")
    expect(gpus).to_contain_text([re.compile(r"GPU 0.*this kernel may use it", re.DOTALL), "hidden from this kernel"])
    expect(panel).to_contain_text("No free GPU is visible to this kernel.")
    ui.page.evaluate(WATCH_FRAMES)
    ui.page.wait_for_timeout(8000)  # longer than a panel lasts without an update
    assert ui.page.evaluate("badFrames") == 0
    expect_live(panel)
    expect(panel).not_to_contain_text("Paused")
    keep_panel(ui, f"panel-{'widget' if has_widgets else 'html'}")

    scenario.set("count=2;gpu0.error=15")
    expect(gpus.first).to_have_text("GPU 0 ✗ The GPU has fallen off the bus.")
    scenario.set("count=2;error=18;nvmlinit=18")
    expect(panel).to_contain_text("the machine needs a reboot")
    expect(panel).not_to_contain_text(re.compile("may use it|unknown|free"), use_inner_text=True)

    (kernel,) = ui.server.request("api/kernels")[1]
    ui.server.request(f"api/kernels/{kernel['id']}/restart", "POST")
    expect_old(panel)
    expect(check_button(ui)).to_have_count(0)


def test_the_check_is_one_click_away_and_the_figure_shows(lab, ui, env):
    lab.bashrc(f"export LD_LIBRARY_PATH={env.move('libcufft.so*', lab.home / 'cuda')}")
    lab.register("ml", env.with_ipygpu().python)
    ui.serve(STANDIN="used_mib=5000;util=40")
    frames = []
    ui.page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(str(frame))))
    ui.run_notebook([HOLD + "%gpuwatch", "import time; time.sleep(3)", "import ipygpu; ipygpu.watch().figure()"])
    expect(ui.page.locator(".js-plotly-plot")).to_contain_text("[2]")
    expect(check_button(ui)).to_be_enabled()
    # Both clicks are sent before the kernel can disable the button, as on a slow connection.
    check_button(ui).evaluate("button => { button.click(); button.click(); }")
    report = ui.page.locator(".ipygpu:visible")
    expect(report).to_contain_text("Your terminal finds cuFFT, and this kernel does not.")
    expect(check_button(ui)).to_be_enabled()
    ui.keep("panel-check")

    ui.page.locator(".jp-Cell .cm-content").nth(1).fill("%config GpuMagics.quiet_after = 1\n%gpuwatch")
    ui.page.keyboard.press("Control+Enter")
    expect(shown_panel(ui).first).to_contain_text("Stopped: a newer panel has taken over.")
    expect(shown_panel(ui)).to_have_count(2)
    expect(check_button(ui)).to_have_count(1)
    expect(report).to_contain_text("Your terminal finds cuFFT")
    assert sum(bool(re.search(r'"value": ?"Checking', frame)) for frame in frames) == 1

    expect(shown_panel(ui).last).to_contain_text("Paused while the kernel is idle", use_inner_text=True)
    expect(check_button(ui)).to_be_enabled()
    ui.menu("Kernel", "kernelmenu:shutdown")
    expect(shown_panel(ui).last).to_contain_text("The kernel has shut down.")
    expect(check_button(ui)).to_have_count(0)


class Notebooks:
    """Opens and closes notebooks in one page, which is much quicker than a visit for each."""

    def __init__(self, lab, ui):
        self.folder, self.ui = lab.work, ui

    def command(self, name, **arguments):
        run = "async ([name, args]) => { await jupyterapp.commands.execute(name, args); }"
        self.ui.page.evaluate(run, [name, arguments])

    def open(self, name, text=None):
        """It closes the current one without saving it."""
        if text:
            layouts.write(self.folder / name, text)
        self.ui.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
        self.command("docmanager:open", path=name)
        self.ui.page.evaluate("jupyterapp.shell.currentWidget.context.ready")

    def is_trusted(self):
        return self.ui.page.evaluate("jupyterapp.shell.currentWidget.content.model.cells.get(0).trusted")

    def run(self):
        self.ui.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.ready")
        self.ui.wait_for_kernel()
        self.command("notebook:run-all-cells")

    def save_with(self, name, words):
        def saved():
            self.command("docmanager:save")
            text = (self.folder / name).read_text()
            return text if words in text else None

        return until(saved)

    def shut_down_kernels(self):
        for session in self.ui.server.request("api/sessions")[1]:
            self.ui.server.request(f"api/sessions/{session['id']}", "DELETE")


def expect_saved(ui, words):
    """It is old as soon as it is drawn."""
    panel = shown_panel(ui)
    first_sight = panel.inner_text()
    assert re.match(r"Old readings from \d{4}-.* Run %gpuwatch for live ones\.", first_sight)
    assert words in first_sight
    assert not re.search("Live|driver|Paused|[{}]", first_sight)
    expect_old(panel)
    expect(check_button(ui)).to_have_count(0)


@pytest.mark.parametrize("theme", THEMES)
def test_a_saved_panel_has_the_last_readings_and_is_plainly_old(lab, ui, theme):
    scenario, notebooks, panel = Scenario(lab, "count=8"), Notebooks(lab, ui), shown_panel(ui)
    ui.serve("--LabApp.expose_app_in_browser=True", theme=theme)
    ui.run_notebook([HOLD + "%gpuwatch --log gpus.csv"], "python3")
    expect(panel).to_contain_text("All 8 GPUs are free.")
    scenario.set(EIGHT_GPUS)
    expect(panel).to_contain_text("GPUs 1, 4 and 7 are free. Run %gpupick to take one.")
    expect(panel.locator(".ipygpu-gpu")).to_contain_text(["in use", "free", "in use", "in use", "free", "off the bus"])
    expect(panel.locator(".ipygpu-log")).to_contain_text("gpus.csv")
    with_widget = notebooks.save_with("train.ipynb", "38 others")
    assert panel.bounding_box()["height"] < 450
    keep_panel(ui, f"panel-eight-live-{theme}")

    ui.page.on("dialog", lambda dialog: dialog.accept())
    ui.page.reload()
    expect(check_button(ui)).to_be_enabled()
    expect_live(panel)

    notebooks.shut_down_kernels()
    notebooks.open("train.ipynb")
    assert notebooks.is_trusted()
    expect_saved(ui, "38 others")
    error = ui.page.get_by_text("model not found")
    expect(error).to_have_count(1)  # Jupyter has given up on the widget by now
    expect(error).to_be_hidden()
    keep_panel(ui, f"panel-eight-saved-{theme}")

    notebooks.open("sent.ipynb", with_widget.replace("%gpuwatch --log gpus.csv", "%gpuwatch --no-widget"))
    assert not notebooks.is_trusted()
    expect_saved(ui, "38 others")
    expect(error).to_have_count(0)
    keep_panel(ui, f"panel-eight-untrusted-{theme}")

    scenario.set("used_mib=1024")
    notebooks.run()
    expect_live(panel)
    scenario.set("used_mib=9500;procs=self:6144,4000001:3072;util=87")
    without_widget = notebooks.save_with("sent.ipynb", "9.3 GiB of 16.0 GiB")
    keep_panel(ui, f"panel-one-live-{theme}")

    notebooks.open("sent.ipynb")  # its kernel lives on, but can no longer reach this output
    assert notebooks.is_trusted()
    expect_saved(ui, "9.3 GiB of 16.0 GiB")
    keep_panel(ui, f"panel-one-saved-{theme}")

    notebooks.open("sent-again.ipynb", without_widget.replace("import ctypes;", "import ctypes ;"))
    assert not notebooks.is_trusted()
    expect_saved(ui, "9.3 GiB of 16.0 GiB")
    keep_panel(ui, f"panel-one-untrusted-{theme}")
