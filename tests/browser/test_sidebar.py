"""The sidebar and the status bar, over the stand-in driver and under a base_url."""

import re

import psutil
import pytest
from playwright.sync_api import expect

from tests.support import layouts
from tests.support.servers import Scenario, until

pytestmark = pytest.mark.browser


def test_notebooks_are_named_followed_opened_and_shut_down(lab, ui):
    scenario, server, page = Scenario(lab), ui.serve(), ui.page
    _, train, train_pid = server.holder("train.ipynb")
    old, _, old_pid = server.holder("runs/old.ipynb")
    scenario.set(f"used_mib=9000;procs={train_pid}:6144,{old_pid}:2048")
    ui.visit()
    ui.open_sidebar()
    expect(ui.row("train.ipynb")).to_contain_text("6.0 GiB")
    expect(ui.row("old.ipynb")).to_contain_text(re.compile(r"idle for \d+ s.*2\.0 GiB"))
    expect(ui.row("unattributed")).to_contain_text("808 MiB")

    odd = "<img src=x onerror=alert(1)>.ipynb"
    (lab.work / "runs/old.ipynb").rename(lab.work / odd)
    server.request(f"api/sessions/{old['id']}", "PATCH", {"path": odd, "name": odd})
    expect(ui.row(odd)).to_contain_text("2.0 GiB")
    assert ui.sidebar.locator("img").count() == 0

    train.execute("while True: pass")
    expect(ui.row("train.ipynb")).to_contain_text("busy for")
    scenario.set(f"used_mib=12000;procs={train_pid}:9216,{old_pid}:2048")
    expect(ui.row("train.ipynb")).to_contain_text("9.0 GiB")

    ui.row(odd).get_by_role("button").first.press("Enter")
    expect(page.locator(".lm-DockPanel .lm-TabBar-tab.lm-mod-current")).to_contain_text(odd)

    for answer in ("Cancel", "Shut Down"):
        assert psutil.pid_exists(train_pid)
        ui.sidebar.get_by_label("Shut down the kernel of train.ipynb").click()
        expect(page.locator(".jp-Dialog")).to_contain_text("it is running a cell")
        page.locator(".jp-Dialog").get_by_role("button", name=answer).click()
    expect(ui.row("train.ipynb")).to_have_count(0)
    until(lambda: not psutil.pid_exists(train_pid))
    assert psutil.pid_exists(old_pid)


def test_checking_a_busy_kernel_that_has_no_ipygpu_and_saving_a_repair(lab, ui, env):
    layouts.asker(env.site, without=["cusolver"])
    layouts.write(env.with_ipygpu().site / "zzz_without.pth", "import sys; sys.modules['ipygpu'] = None")
    lab.register("ml", env.python)
    ui.serve()
    ui.run_notebook(
        ["try: import ipygpu\nexcept ImportError: print('not' + ' here')\nimport time; time.sleep(200)"], wait=False
    )
    ui.page.get_by_text("not here").wait_for()
    ui.open_sidebar()
    ui.sidebar.get_by_role("button", name="Check this notebook").click()
    dialog = ui.page.locator(".jp-Dialog")
    expect(dialog).to_contain_text("cuSOLVER is installed, but TensorFlow does not look where it is.")
    expect(dialog).to_contain_text("as this process started")
    ui.keep("check-dialog")
    dialog.get_by_role("button", name="Save a Repaired Kernel").click()
    expect(dialog).to_contain_text("Saved the kernel “Ml (GPU)”")
    assert "ml-gpu" in ui.server.request("api/kernelspecs")[1]["kernelspecs"]
    dialog.get_by_role("button", name="Close").click()

    ui.from_palette("Check This Notebook", "ipygpu:check-notebook")
    expect(dialog).to_contain_text("GPU check: train.ipynb")


def test_faults_are_shown_and_it_recovers_by_itself(lab, ui):
    scenario, server = Scenario(lab, "nvmlinit=9"), ui.serve()
    ui.visit()
    ui.open_sidebar()
    expect(ui.sidebar).to_contain_text(re.compile(r"The NVIDIA driver is not loaded.*RAM [\d.]+ / .*CPU \d+%"))
    ui.keep("no-gpu")
    for fault, words in (("error=15", "fallen off the bus"), ("hang=1", "has not answered")):
        scenario.set("used_mib=1024")
        expect(ui.sidebar).to_contain_text("1.0 / 16.0 GiB")
        scenario.set(fault)
        expect(ui.sidebar).to_contain_text(words)
    expect(ui.sidebar.locator(".ipygpu-old")).to_have_count(1)

    scenario.set("used_mib=2048")
    server.stop()
    expect(ui.sidebar).to_contain_text("The Jupyter server does not answer")
    ui.serve(port=server.port)
    expect(ui.sidebar.locator(".ipygpu-old")).to_have_count(0)
    expect(ui.sidebar).to_contain_text("2.0 / 16.0 GiB")


def test_the_status_bar_warns_and_a_hidden_tab_asks_nothing(lab, ui):
    scenario, page, asked = Scenario(lab, "count=2;gpu1.used_mib=4096"), ui.page, []
    ui.settings("ipygpu/plugin", statusBarInterval=1, warnAbove=50)
    ui.serve()
    page.on("request", lambda request: "ipygpu/api" in request.url and asked.append(request.url))
    ui.visit()
    status = page.locator(".ipygpu-status")
    expect(status).to_have_text("GPU 1: 4.0 / 16.0 GiB")
    scenario.set("count=2;gpu1.used_mib=9216")
    expect(status).to_have_text("⚠ GPU 1: 9.0 / 16.0 GiB")
    assert all("passive=1" in url for url in asked)

    hide = "is => { Object.defineProperty(document, 'hidden', {value: is, configurable: true}); "
    hide += "document.dispatchEvent(new Event('visibilitychange')); }"
    page.evaluate(hide, True)
    page.wait_for_timeout(500)
    asked.clear()
    scenario.set("used_mib=1024")
    page.wait_for_timeout(3000)
    assert asked == []
    page.evaluate(hide, False)
    expect(status).to_have_text("GPU: 1.0 / 16.0 GiB")
    status.click()
    expect(ui.sidebar).to_be_visible()
    ui.open_sidebar()  # which now closes it
    page.wait_for_event("request", lambda request: "passive=1" in request.url)


def test_an_old_reading_is_dimmed_until_a_slow_driver_gives_a_new_one(lab, ui):
    scenario, page = Scenario(lab, "used_mib=1024"), ui.page
    ui.settings("ipygpu/plugin", statusBarInterval=3600)
    ui.serve()
    ui.visit()
    status = page.locator(".ipygpu-status")
    expect(status).to_have_text("GPU: 1.0 / 16.0 GiB")
    page.wait_for_timeout(5000)
    scenario.set("used_mib=2048;nvmlinit_ms=2000")
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    page.wait_for_function("document.querySelector('.ipygpu-status.ipygpu-old')")
    expect(status).to_have_text("GPU: 2.0 / 16.0 GiB")
    expect(status).to_have_css("opacity", "1")


def test_the_status_bar_can_be_turned_off_and_the_demo_is_labelled(lab, ui):
    ui.serve("--GpuMonitor.demo=True", STANDIN_TRACE=1)
    ui.visit()
    expect(ui.page.locator(".ipygpu-status")).to_contain_text("Simulated GPU: ")
    ui.settings("ipygpu/plugin", showStatusBar=False)
    ui.visit()
    ui.open_sidebar()
    expect(ui.sidebar).to_contain_text(re.compile("Simulated: this GPU.*Simulated GPU"))
    expect(ui.page.locator(".ipygpu-status")).to_have_count(0)
    assert "[standin]" not in ui.server.log.read_text()


def test_in_notebook_7(lab, ui):
    scenario, server = Scenario(lab), ui.serve(app="notebook")
    scenario.set(f"used_mib=3072;procs={server.holder('train.ipynb')[2]}:3072")
    ui.visit("notebooks/train.ipynb")
    until(lambda: server.request("api/kernels")[1][0]["connections"])
    row_in_focused_sidebar = ui.page.locator("#ipygpu-sidebar:focus li", has_text="train.ipynb")
    ui.from_palette("Show GPU Memory", "ipygpu:show-sidebar", shows=row_in_focused_sidebar)
    expect(ui.row("train.ipynb")).to_contain_text("3.0 GiB")
    ui.keep("notebook-7")
    ui.sidebar.get_by_role("button", name="Check this notebook").click()
    expect(ui.page.locator(".jp-Dialog")).to_contain_text("GPU check: train.ipynb")
    ui.answer("Close")

    scenario.set(f"used_mib=1024;procs={server.holder('other.ipynb')[2]}:1024")
    with ui.page.expect_popup() as popup:
        ui.row("other.ipynb").get_by_role("button").first.click()
    expect(popup.value).to_have_url(re.compile("notebooks/other.ipynb"))
