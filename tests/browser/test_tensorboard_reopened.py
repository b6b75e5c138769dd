"""A saved TensorBoard cell, opened again: live while this browser can get in, and otherwise one line."""

import json
import shutil
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from tests.support import layouts
from tests.support.servers import until

pytestmark = [pytest.mark.browser, pytest.mark.frameworks, pytest.mark.timeout(300)]

CAPTURE = Path(__file__).parents[1] / "profiling/released/tensorflow"
FOLDER = "it's <b> $In {1} #2"
FRAME = 'iframe[title="TensorBoard"]'


class AnotherProgram(BaseHTTPRequestHandler):
    """Answers every path with a picture, which is the nearest that a stranger comes to the probe."""

    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "image/svg+xml")
        self.end_headers()
        self.wfile.write(b'<svg xmlns="http://www.w3.org/2000/svg" width="1" height="1"/>')


@contextmanager
def another_program_on(port):
    with ThreadingHTTPServer(("127.0.0.1", port), AnotherProgram) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def save(ui):
    """The saved notebook, once it has the frame."""
    ui.page.locator('.jp-NotebookPanel-toolbar [data-command="docmanager:save"]').click()
    ui.page.wait_for_timeout(500)
    text = (ui.lab.work / "train.ipynb").read_text()
    return "iframe" in text and text.endswith("}\n") and text


def expect_live(ui):
    frame = ui.page.locator(FRAME)
    expect(frame.content_frame.locator("tb-webapp")).to_contain_text("TensorBoard")
    expect(ui.page.get_by_role("link", name="Open in a new tab")).to_be_visible()
    expect(ui.page.get_by_text("has stopped")).to_be_hidden()
    assert frame.bounding_box()["height"] == 800


def expect_stopped(ui):
    """Returns the command."""
    line = ui.page.get_by_text("This TensorBoard has stopped")
    expect(line).to_be_visible()
    expect(ui.page.locator(FRAME)).to_have_count(0)
    expect(ui.page.get_by_role("link", name="Open in a new tab")).to_be_hidden()
    assert ui.page.locator(".jp-OutputArea-output").last.bounding_box()["height"] < 100
    return line.locator("code").inner_text()


# Jupyter is on 127.0.0.1, so localhost is another site, as the frame is in VS Code.
@pytest.mark.parametrize("direct", [None, "http://localhost:%PORT%/"], ids=["proxy", "direct"])
def test_a_reopened_cell_shows_tensorboard_or_how_to_get_it_back(lab, ui, cpu_env, direct):
    shutil.copytree(CAPTURE, lab.work / FOLDER)
    lab.register("ml", cpu_env.python)
    server = ui.serve(TENSORBOARD_PROXY_URL=direct)
    ui.page.context.route(lambda url: url.startswith("https:"), lambda route: route.abort())  # XProf's charts
    ui.run_notebook([f"%load_ext ipygpu\nfolder = {FOLDER!r}", '%gpuprofile "{folder}" --tensorboard'])
    expect_live(ui)
    assert ui.page.locator(FRAME).get_attribute("src").startswith("http://localhost:" if direct else "/user/a/proxy/")
    saved = until(lambda: save(ui))
    cookies = ui.page.context.cookies()
    [secret] = {cookie["value"] for cookie in cookies if cookie["name"].startswith("ipygpu")}
    assert secret not in saved

    def reopen(name="train"):
        ui.visit(f"doc/tree/{name}.ipynb")

    reopen()
    expect_live(ui)
    ui.keep("tensorboard-reloaded")

    ui.page.context.clear_cookies()
    reopen()
    expect_stopped(ui)
    ui.page.context.add_cookies(cookies)

    [board] = [
        child
        for child in psutil.Process(server.process.pid).children(recursive=True)
        if "host_tensorboard" in " ".join(child.cmdline())
    ]
    [port] = [socket.laddr.port for socket in board.net_connections() if socket.status == "LISTEN"]
    for kernel in server.request("api/kernels")[1]:
        server.request(f"api/kernels/{kernel['id']}", "DELETE")
    until(lambda: not board.is_running() or board.status() == "zombie")
    reopen()
    command = expect_stopped(ui)
    ui.keep("tensorboard-stopped")

    with another_program_on(port):
        reopen()
        expect_stopped(ui)

    # Any change outside Jupyter breaks the signature that makes a notebook trusted.
    untrusted = json.loads(saved)
    untrusted["cells"][-1]["source"] = "# changed"
    layouts.write(lab.work / "untrusted.ipynb", json.dumps(untrusted))
    reopen("untrusted")
    assert expect_stopped(ui) == command
    expect(ui.page.locator(".jp-OutputArea script")).to_have_count(0)
    ui.keep("tensorboard-untrusted")

    kernel = lab.kernel("ml")
    kernel.run("%load_ext ipygpu\n%cd /")
    assert command in kernel.run(command).displays[-1]["text/plain"]
