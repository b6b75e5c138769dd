"""The Shut Down and Check dialogs, and where the focus is around them."""

import re
import sys
from contextlib import contextmanager, suppress

import psutil
import pytest
from playwright.sync_api import expect

from tests.support import layouts
from tests.support.lab import KERNEL_ARGUMENTS
from tests.support.servers import Scenario, until
from tests.support.ui import THEMES

pytestmark = pytest.mark.browser


@contextmanager
def held_back(ui, route):
    """As on a slow network, the requests for a route reach the server only when the block ends."""
    requests = []

    def hold(request):
        requests.append(request)

    ui.page.route(f"**/ipygpu/api/kernels/*/{route}*", hold)
    yield requests
    until(lambda: ui.page.evaluate("true") and requests)  # Playwright hears of requests only during a call
    for request in requests:
        request.continue_()
    ui.page.unroute_all()


def expect_focus_in_sidebar(ui):
    expect(ui.page.locator("#ipygpu-sidebar:focus-within")).to_have_count(1)


def expect_no_more_dialogs(ui):
    """JupyterLab queues dialogs, so a second shows only when the first has closed."""
    ui.wait_for_samples()
    assert ui.dialog.count() == 0


def detached_child(lab, client):
    worker = "import ctypes, time; ctypes.CDLL('libcuda.so.1'); print(flush=True); time.sleep(300)"
    code = f"child = subprocess.Popen([sys.executable, '-c', {worker!r}], stdout=-1, start_new_session=True)\n"
    reply = client.execute(f"{code}child.stdout.readline()", user_expressions={"pid": "child.pid"}, reply=True)
    child = psutil.Process(int(reply["content"]["user_expressions"]["pid"]["data"]["text/plain"]))

    def end():
        with suppress(psutil.NoSuchProcess):
            child.kill()

    lab.on_close(end)
    return child


@pytest.mark.parametrize("theme", THEMES)
def test_shutting_down_promises_only_what_it_frees_and_keeps_the_focus(lab, ui, theme):
    scenario, server, page = Scenario(lab), ui.serve(theme=theme), ui.page
    _, client, pid = server.holder("train.ipynb")
    other, _, other_pid = server.holder("other.ipynb")
    child = detached_child(lab, client)
    scenario.set(f"used_mib=9216;procs={pid}:1024,{child.pid}:6144,{other_pid}:2048")
    ui.visit("lab/tree/train.ipynb")
    ui.wait_for_kernel()
    end = ui.sidebar.get_by_label("Shut down the kernel of train.ipynb")

    # The command moves the focus, and new readings do not.
    cell = page.locator(".jp-Cell .cm-content").first
    cell.click()
    ui.from_palette("Show GPU Memory", "ipygpu:show-sidebar", shows=end)
    expect_focus_in_sidebar(ui)
    cell.click()
    ui.wait_for_samples()
    expect(cell).to_be_focused()

    # The second click of a double click neither opens another dialog nor closes the first.
    end.click()
    expect(ui.dialog).to_contain_text("This frees 1.0 GiB of GPU memory.")
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(ui.dialog).to_contain_text(re.compile(f"keep its GPU memory:.*PID {child.pid}, 6.0 GiB"))
    ui.keep(f"shutdown-dialog-{theme}")
    ui.answer("Cancel")

    # The same goes for a key that is pressed again, or held down.
    with held_back(ui, "survivors") as requests:
        for _ in range(3):
            end.press("Enter")
        page.keyboard.down("Enter")
    expect(ui.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    assert (len(requests), ui.dialog.count()) == (1, 1)
    page.keyboard.press("Tab")
    page.keyboard.press("Shift+Tab")
    page.keyboard.down("Enter")  # on Cancel
    expect(ui.dialog).to_have_count(0)
    page.keyboard.down("Enter")
    page.keyboard.up("Enter")
    expect_no_more_dialogs(ui)
    expect(end).to_be_focused()

    # With no answer about its processes, nothing is promised. This row goes while its dialog is open.
    page.route("**/survivors*", lambda request: request.abort())
    ui.sidebar.get_by_label("Shut down the kernel of other.ipynb").press("Enter")
    expect(ui.dialog).to_contain_text("It is not known how much GPU memory this frees.")
    page.unroute_all()
    server.request(f"api/kernels/{other['kernel']['id']}", "DELETE")
    expect(ui.row("other.ipynb")).to_have_count(0)
    page.keyboard.press("Escape")
    expect_focus_in_sidebar(ui)

    end.press("Enter")
    expect(ui.dialog.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(end).to_have_count(0)
    until(lambda: not psutil.pid_exists(pid))
    expect(ui.row(str(child.pid))).to_contain_text("6.0 GiB")
    expect_focus_in_sidebar(ui)
    assert child.status() != psutil.STATUS_ZOMBIE


@pytest.mark.parametrize("theme", THEMES)
def test_the_check_opens_once_says_what_it_cannot_see_and_is_copied(lab, ui, env, theme):
    # A wrapper that stays, as `conda run` does.
    argv = ["/bin/sh", "-c", '"$@"; exit', "sh", str(env.with_ipygpu().python), *KERNEL_ARGUMENTS]
    lab.register("ml", sys.executable, argv)
    page, dialog = ui.page, ui.dialog
    ui.serve(theme=theme)
    ui.run_notebook(["import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''"])
    ui.open_sidebar()
    check = ui.sidebar.get_by_role("button", name="Check this notebook")

    with held_back(ui, "check") as requests:
        check.dblclick()
        check.press("Enter")
        ui.from_palette("Check This Notebook", "ipygpu:check-notebook")
    expect(dialog).to_contain_text(re.compile("os.environ.*%gpucheck"))
    assert len(requests) == 1
    assert "✓" not in dialog.locator(".ipygpu").inner_text().splitlines()[0]
    assert not re.search("`|--markdown", dialog.locator(".jp-Dialog-body").text_content())

    # On plain http there is no clipboard API, except on loopback.
    page.evaluate("delete Navigator.prototype.clipboard")
    dialog.get_by_role("button", name="Close").press("Tab")
    page.keyboard.press("Enter")
    expect(dialog.get_by_role("status")).to_have_text("Copied as Markdown.")
    expect(page.get_by_text("Checking train.ipynb")).to_be_hidden()
    ui.keep(f"check-copied-{theme}")
    ui.answer("Close")
    expect_no_more_dialogs(ui)
    page.evaluate("document.body.append(Object.assign(document.createElement('textarea'), {id: 'pasted'}))")
    page.locator("#pasted").press("Control+v")
    kernel_id = ui.server.request("api/kernels")[1][0]["id"]
    markdown = ui.server.request(f"ipygpu/api/kernels/{kernel_id}/check", "POST")[1]["markdown"]
    pasted = page.locator("#pasted").input_value()
    assert pasted.splitlines()[0] == markdown.splitlines()[0]
    assert "%gpucheck" in pasted

    # This fault can be repaired, but not in a kernel that a wrapper starts.
    layouts.asker(env.site, without=["cusolver"])
    check.click()
    expect(dialog).to_contain_text("cuSOLVER is installed, but TensorFlow does not look where it is.")
    expect(dialog.locator(".jp-Dialog-footer button")).to_have_text(["Close", "Copy Report"])
    ui.keep(f"check-wrapped-{theme}")
