"""The sidebar on a machine with several GPUs: the overview, lost GPUs, long lists and the charts' range."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.servers import Scenario
from tests.support.ui import THEMES

pytestmark = pytest.mark.browser

NO_SUCH_PID = 4_190_000


def overview_lines(ui):
    return ui.sidebar.get_by_label("Overview").get_by_role("button", name=re.compile(r"^GPU \d"))


def height(ui):
    """Of all that the sidebar holds."""
    legend = ui.sidebar.locator(".ipygpu-legend").bounding_box()
    return legend["y"] + legend["height"] - ui.sidebar.bounding_box()["y"]


def fits(ui):
    return ui.sidebar.evaluate("sidebar => sidebar.scrollWidth <= sidebar.clientWidth")


@pytest.mark.parametrize("theme", THEMES)
def test_one_and_eight_gpus_fit_a_narrow_and_a_wide_sidebar(lab, ui, theme):
    scenario, server, page = Scenario(lab), ui.serve(theme=theme), ui.page
    train, sweep = (server.holder(name) for name in ("train.ipynb", "learning-rate-sweep-december.ipynb"))
    train[1].execute("import time; time.sleep(300)")
    common = "util=93;temp=71;power_mw=231000"

    def hold(mib):
        return f"gpu0.procs={train[2]}:{mib},{sweep[2]}:3100;gpu0.graphics=1:420;gpu0.used_mib={mib + 3800}"

    scenario.set(f"{common};{hold(200)}")
    page.set_viewport_size({"width": 1240, "height": 860})
    ui.visit()
    ui.open_sidebar()
    ui.sidebar.get_by_label("History shown").select_option("120")
    for second in range(30 if ui.keeps_pictures else 0):  # something for the chart to show
        utilization = 33 if second % 9 == 7 else 93
        scenario.set(f"{common};{hold(min(9200, 200 + 900 * second))};util={utilization}")
        page.wait_for_timeout(1000)
    expect(ui.row("train.ipynb")).to_have_count(1)
    expect(ui.sidebar.get_by_label("Overview")).to_have_count(0)  # it would repeat the one GPU's section
    ui.keep_sidebar(f"sidebar-one-default-{theme}")

    others = f"procs={train[2]}:7000;used_mib=7300;gpu2.used_mib=15900;gpu2.procs=4194000:15600;gpu3.throttle=32"
    mixed = f"gpu4.procs={sweep[2]}:5000;gpu4.used_mib=5200;gpu1.procs=4194001:9000,4194002:3000;gpu1.used_mib=12200"
    free = ";".join(f"gpu{index}.procs=;gpu{index}.used_mib=0;gpu{index}.util=0" for index in (5, 7))
    scenario.set(f"count=8;{common};{hold(9200)};{others};{mixed};{free}")
    held_by = ["train.ipynb +1", "4194001 +1", "4194000", "train", "learning-rate", "free", "train", "free"]
    expect(overview_lines(ui)).to_contain_text(held_by)
    expect(ui.sidebar).to_contain_text("2 of 8 GPUs free")
    details = ui.sidebar.locator(".ipygpu-device h3")
    expect(details).to_contain_text(["GPU 0", "GPU 3"])  # the first two that this server's notebooks use
    assert fits(ui)
    expect(overview_lines(ui).last).to_be_in_viewport(ratio=1)
    assert height(ui) < 950
    ui.keep_sidebar(f"sidebar-eight-default-{theme}")
    overview_lines(ui).nth(5).press("Enter")
    expect(details).to_have_text(["GPU 5: Stand-in GPU"])
    expect(ui.sidebar.get_by_label("GPU 5", exact=True)).to_contain_text("free")
    overview_lines(ui).first.click()
    ui.resize_sidebar(480)
    expect(overview_lines(ui).first.get_by_text("12.7 / 16.0 GiB")).to_be_visible()
    ui.keep_sidebar(f"sidebar-overview-{theme}")

    ui.sidebar.get_by_role("button", name="Show all").click()
    for count in (1, 8):
        scenario.set(f"count={count};{common};{hold(9200)};{others}")
        expect(ui.sidebar.locator(".ipygpu-device .ipygpu-chart")).to_have_count(count)
        expect(ui.sidebar).to_contain_text("desktop" if count == 1 else re.compile("nearly full.*slowed by heat"))
        if count == 1:
            ui.resize_sidebar(440)
            ui.keep_sidebar(f"sidebar-{theme}")
        for width in (300, 780):
            ui.resize_sidebar(width)
            assert fits(ui)
            ui.keep(f"sidebar-{count}-{width}-{theme}")


def test_lost_gpus_hundreds_of_holders_and_the_span_of_a_new_server(lab, ui):
    healthy = "count=8;gpu1.used_mib=4096"
    scenario, began = Scenario(lab, healthy), time.monotonic()
    ui.settings("ipygpu/plugin", statusBarInterval=1)
    ui.serve()
    ui.visit()
    status, lines = ui.page.locator(".ipygpu-status"), overview_lines(ui)
    expect(status).to_have_text("GPU 1: 4.0 / 16.0 GiB")

    # One GPU is lost, and then a mismatch takes them all.
    scenario.set(f"{healthy};gpu3.error=15")
    expect(status).to_have_text("✗ GPU 3 unavailable · GPU 1: 4.0 / 16.0 GiB")
    expect(status).to_have_attribute("title", "GPU 3: The GPU has fallen off the bus.")
    status.click()
    expect(ui.sidebar.get_by_role("status")).to_have_text("GPU 3: The GPU has fallen off the bus.")
    expect(lines.nth(3)).to_have_text("GPU 3 ✗ unavailable")
    expect(lines.nth(1)).to_contain_text("unattributed")
    expect(ui.sidebar).to_contain_text("6 of 8 GPUs free")
    ui.keep("lost-gpu")
    for fault, words in (("error=18", "✗ 8 GPUs unavailable"), ("error=18;nvmlinit=18", "GPU unavailable")):
        scenario.set(f"{healthy};{fault}")
        expect(status).to_have_text(words)
        expect(status).to_have_attribute("title", re.compile("needs a reboot"))
        expect(ui.sidebar.get_by_text("needs a reboot")).to_have_count(1)
        expect(ui.sidebar).not_to_contain_text("memory unknown")

    # A long list shows its largest, and scrolls by itself when all are asked for.
    crowd = [f"{NO_SUCH_PID + number}:{500 if number == 150 else 10}" for number in range(180)]
    # In two lists, since a value of the stand-in's holds only 1 KiB.
    scenario.set(f"count=8;used_mib=2290;procs={','.join(crowd[:90])};mps={','.join(crowd[90:])}")
    expect(lines).to_contain_text([f"{NO_SUCH_PID + 150} +179"] * 8)
    lines.first.click()
    expect(ui.row("process")).to_have_count(5)
    ui.keep_sidebar("sidebar-crowd")
    ui.sidebar.get_by_role("button", name="Show 175 more, with 1.7 GiB").click()
    expect(ui.row("process")).to_have_count(180)
    assert height(ui) < 1000

    # Each range spans what the server has sampled. Its ends are rounded to a point.
    for seconds in ("86400", "3600", "600", "120"):
        times = ui.server.request("ipygpu/api/history?seconds=120")[1]["times"]
        ui.sidebar.get_by_label("History shown").select_option(seconds)
        ui.wait_for_samples()
        number, unit = ui.sidebar.locator(".ipygpu-legend").inner_text().split()[-2:]
        claimed, rounding = {"s": (int(number), 4), "min": (60 * int(number), 34)}[unit]
        assert times[-1] - times[0] - rounding <= claimed <= time.monotonic() - began + rounding
