"""JupyterLab in Chromium. Set IPYGPU_SCREENSHOTS to a folder to keep the pictures."""

import json
import os
from contextlib import suppress

from playwright.sync_api import TimeoutError as PlaywrightTimeoutError
from playwright.sync_api import expect

from tests.support import layouts
from tests.support.servers import TOKEN, Server, notebook, until

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
# Only the eye can tell the dark theme from the light, so it is run for its pictures.
THEMES = ["light", "dark"] if "IPYGPU_SCREENSHOTS" in os.environ else ["light"]


class JupyterUI:
    """One user's browser and server."""

    def __init__(self, lab, browser):
        self.lab = lab
        self.page = browser.new_page(viewport={"width": 1240, "height": 1200})
        self.page.set_default_timeout(60_000)
        self.keeps_pictures = "IPYGPU_SCREENSHOTS" in os.environ
        self.sidebar = self.page.locator("#ipygpu-sidebar")
        self.dialog = self.page.locator(".jp-Dialog")
        self.settings("@jupyterlab/apputils-extension/notification", fetchNews="false", checkForUpdates=False)
        # The build check starts Node at every visit.
        layouts.write(lab.home / ".jupyter/labconfig/page_config.json", json.dumps({"buildCheck": False}))

    def settings(self, plugin, **values):
        layouts.write(self.lab.home / f".jupyter/lab/user-settings/{plugin}.jupyterlab-settings", json.dumps(values))

    def serve(self, *options, theme="light", app="jupyterlab", **more):
        self.settings("@jupyterlab/apputils-extension/themes", theme=f"JupyterLab {theme.title()}")
        self.server = Server(self.lab, *options, app=app, **more)
        return self.server

    def visit(self, path="lab"):
        self.page.goto(f"{self.server.url}{path}?token={TOKEN}")
        expect(self.page.locator("#jp-MainMenu, #jp-menu-panel, #menu-panel").first).to_be_visible()
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)

    def open_sidebar(self):
        self.page.locator('.lm-TabBar-tab[data-id="ipygpu-sidebar"]').click()

    def resize_sidebar(self, right_edge):
        handle = self.page.locator("#jp-main-split-panel > .lm-SplitPanel-handle").first.bounding_box()
        self.page.mouse.move(handle["x"], 400)
        self.page.mouse.down()
        self.page.mouse.move(right_edge, 400)
        self.page.mouse.up()

    def row(self, name):
        """A holder in the sidebar."""
        return self.sidebar.get_by_role("listitem").filter(has_text=name)

    def answer(self, label):
        self.dialog.get_by_role("button", name=label).click()

    def wait_for_samples(self, count=2):
        for _ in range(count):
            self.page.wait_for_event("response", lambda response: "ipygpu/api/sample" in response.url)

    def from_palette(self, words, command, shows=None):
        """A page that is still loading may miss the shortcut, close the palette, or undo what the command `shows`."""

        def attempt():
            self.page.keyboard.press("Control+Shift+c")
            with suppress(PlaywrightTimeoutError):
                self.page.locator(".lm-CommandPalette-input").fill(words, timeout=5000)
                item = self.page.locator(f'.lm-CommandPalette-item[data-command="{command}"]')
                item.click(timeout=5000, no_wait_after=True)
                if shows:
                    shows.wait_for(timeout=5000)
                return True
            return False

        until(attempt)

    def menu(self, name, command):
        self.page.get_by_role("menuitem", name=name, exact=True).click()
        self.page.locator(f'.lm-Menu-item[data-command="{command}"]').click()

    def wait_for_kernel(self):
        try:
            self.page.get_by_text("| Idle").wait_for()
        except PlaywrightTimeoutError:
            shown = self.page.locator("#jp-main-statusbar, .jp-Dialog").all_inner_texts()
            print(f"JupyterLab shows {shown}. The server's log ends:\n{self.server.log.read_text()[-4000:]}")
            raise

    def run_notebook(self, cells, kernel="ml", *, wait=True):
        layouts.write(self.lab.work / "train.ipynb", notebook(cells, kernel))
        self.visit("lab/tree/train.ipynb")
        self.wait_for_kernel()
        self.page.keyboard.press("Control+b")
        self.page.locator(".jp-Cell .jp-InputPrompt").first.click()
        self.menu("Run", "runmenu:run-all")
        if wait:
            self.page.get_by_text(f"[{len(cells)}]:").first.wait_for()

    def keep(self, name, **options):
        if folder := os.environ.get("IPYGPU_SCREENSHOTS"):
            self.page.screenshot(path=f"{folder}/{name}.png", **options)

    def keep_sidebar(self, name):
        """With its tabs, and down to its last line."""
        legend, box = self.sidebar.locator(".ipygpu-legend").bounding_box(), self.sidebar.bounding_box()
        height = legend["y"] + legend["height"] - box["y"]
        self.keep(name, clip=box | {"x": 0, "width": box["x"] + box["width"], "height": height})

    def keep_cells(self, name):
        first, last = (self.page.locator(".jp-Cell").nth(index).bounding_box() for index in (0, -1))
        self.keep(name, clip=first | {"height": last["y"] + last["height"] - first["y"]})
