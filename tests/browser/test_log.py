"""`%gpuwatch FILE` in real JupyterLab."""

import pytest
from playwright.sync_api import expect

from tests.monitor.fixtures.logs import training, write
from tests.support.ui import THEMES

pytestmark = pytest.mark.browser


@pytest.mark.parametrize("theme", THEMES)
def test_a_log_is_plotted_with_its_cells_and_its_holders(lab, ui, theme):
    write(lab.work / "one.csv", training(900))
    write(write(lab.work / "eight.csv", training(200, gpus=8)), training(60, gpus=8, first=260))
    ui.page.set_viewport_size({"width": 1240, "height": 2500})
    ui.serve(theme=theme)
    ui.run_notebook(["%load_ext ipygpu\n%gpuwatch one.csv", "%gpuwatch eight.csv"], kernel="python3")
    expect(ui.page.locator(".ipygpu").first).to_contain_text("during cell 5 of train.ipynb (4242).")
    one, eight = (ui.page.locator(".js-plotly-plot").nth(index) for index in range(2))
    expect(one).to_contain_text("[3]")
    expect(eight).to_contain_text("GPU 7: Stand-in GPU")
    one.locator(".nsewdrag").first.hover(force=True)
    expect(one.locator(".hovertext")).to_contain_text("python serve.py (11790): 3.0 GiB")
    ui.keep_cells(f"log-{theme}")

    eight.locator('.nsewdrag[data-subplot="xy3"]').hover(force=True)
    expect(eight.locator(".hovertext")).to_contain_text("python serve.py (11790): 9.8 GiB")
    start = "chart => chart.layout.xaxis.range[0]"
    whole = eight.evaluate(start)
    eight.locator(".updatemenu-button", has_text="Run 2").click()
    ui.page.wait_for_function(f"([chart, whole]) => ({start})(chart) > whole", arg=[eight.element_handle(), whole])
