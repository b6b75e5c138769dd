"""A notebook's row: its idle time, its name, and opening it."""

import re
import time

import pytest
from playwright.sync_api import expect

from tests.support.servers import Scenario, until

pytestmark = pytest.mark.browser

# The characters that are really drawn, and not cut off by an ellipsis.
DRAWN = """element => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), range = document.createRange();
    let drawn = '';
    for (let node; (node = walker.nextNode()); ) {
        const edge = Math.min(...[element, node.parentElement].map(box => box.getBoundingClientRect().right));
        for (let index = 0; index < node.length; index++) {
            range.setStart(node, index);
            range.setEnd(node, index + 1);
            drawn += range.getBoundingClientRect().right <= edge + 0.5 ? node.data[index] : '';
        }
    }
    return drawn;
}"""


def idle_seconds(row):
    """At most: a figure in minutes is rounded down."""
    number, unit = re.search(r"idle for (\d+) (s|min)", until(lambda: idle_text(row))).groups()
    return (int(number) + 1) * (1 if unit == "s" else 60)


def idle_text(row):
    text = row.inner_text()
    return "idle for" in text and text


def test_rows_keep_their_idle_time_can_be_told_apart_and_survive_a_rename(lab, ui):
    scenario, server, page = Scenario(lab), ui.serve(), ui.page
    first, _, first_pid = server.holder("a/train.ipynb")
    last_cell_ended = time.monotonic()
    second, _, second_pid = server.holder("runs/b/train.ipynb")
    scenario.set(f"count=2;used_mib=4096;gpu0.procs={first_pid}:4096;gpu1.procs={second_pid}:4096")
    ui.visit()
    ui.open_sidebar()

    # Neither opening the notebook nor reloading the page counts as its last cell.
    row = ui.row("a/train.ipynb")
    for disturb in (row.get_by_role("button").first.dblclick, page.reload):
        disturb()
        ui.wait_for_kernel()
        expect(ui.sidebar).to_be_visible()
        at_least = time.monotonic() - last_cell_ended
        ui.wait_for_samples(3)
        assert idle_seconds(row) >= at_least
    expect(page.locator(".jp-NotebookPanel")).to_have_count(1)

    # Names that differ in their folder, and long ones that differ at the end, the start or the middle.
    long = "learning-rate-sweep-of-the-big-model"
    names = ["a/train.ipynb", "b/train.ipynb"]
    for pattern in (None, f"{long}-v{{}}.ipynb", f"v{{}}-{long}.ipynb", f"{long}-seed{{}}-{long}.ipynb"):
        if pattern:
            names = [pattern.format(number) for number in (1, 2)]
            for session, name in zip((first, second), names, strict=True):
                server.request(f"api/sessions/{session['id']}", "PATCH", {"path": name, "name": name})
        in_overview = ui.sidebar.locator(".ipygpu-name")
        expect(in_overview).to_have_text(names)
        assert in_overview.first.evaluate(DRAWN) != in_overview.last.evaluate(DRAWN)
        for name in names:
            assert name in ui.row(name).get_by_role("button").first.evaluate(DRAWN)
        ui.sidebar.get_by_label(f"Shut down the kernel of {names[1]}").click()
        assert names[1] in ui.dialog.locator(".ipygpu-message").evaluate(DRAWN)
        ui.answer("Cancel")
    ui.keep_sidebar("sidebar-long-names")

    # A notebook whose tab is closed is renamed. Its session keeps the old path.
    old, new = "runs/b/train.ipynb", "runs/b/renamed.ipynb"
    server.request(f"api/sessions/{second['id']}", "PATCH", {"path": old, "name": "train.ipynb"})
    assert server.request(f"api/contents/{old}", "PATCH", {"path": new})[0] == 200
    opener = ui.sidebar.get_by_title(f"Open {old}")
    opener.dblclick(delay=80)
    expect(ui.dialog).to_contain_text(f"{old} was renamed, moved or deleted, and its kernel is still running.")
    ui.keep("not-found-dialog")
    ui.answer("Shut Down Kernel")
    expect(ui.dialog).to_contain_text("This frees 4.0 GiB")
    ui.answer("Cancel")
    expect(ui.dialog).to_have_count(0)

    # The dialog's advice works.
    server.request(f"api/contents/{new}", "PATCH", {"path": old})
    opener.click()
    until(lambda: server.request(f"api/kernels/{second['kernel']['id']}")[1]["connections"])
    assert len(server.request("api/kernels")[1]) == 2

    # A row that is out of date does not start a kernel for its notebook.
    page.route("**/ipygpu/api/sample*", lambda request: request.abort())
    expect(ui.sidebar).to_contain_text("The Jupyter server does not answer")
    server.request(f"api/sessions/{first['id']}", "DELETE")
    ui.row(names[0]).get_by_role("button").first.click()
    expect(ui.dialog).to_contain_text("no longer has this kernel")
    assert len(server.request("api/kernels")[1]) == 1
