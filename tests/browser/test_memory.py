"""`%gpumem` in real JupyterLab."""

import os
import sys

import pytest
from playwright.sync_api import expect

from tests.gpumem.test_causes import SMALL_CARD
from tests.support.ui import THEMES

pytestmark = [pytest.mark.browser, pytest.mark.frameworks]
TRAIN = """%load_ext ipygpu
import torch
%gpumem --track"""
MODEL = """model = torch.nn.Sequential(torch.nn.Linear(2048, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
model(torch.ones(8, 2048)).sum().backward(); optimizer.step()
history, odd = [], {'<img src=x> $a_1$': torch.ones(512, 512)}"""
LEAK = "history.append(torch.ones(4096, 4096))"


@pytest.mark.parametrize("theme", THEMES if "IPYGPU_SCREENSHOTS" in os.environ else ["dark"])
def test_the_report_the_ledger_and_the_note(lab, cpu_env, ui, theme):
    opens_the_driver = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(flush=True); input()"
    neighbour = lab.start(sys.executable, "-c", opens_the_driver, JPY_SESSION_NAME="idle.ipynb")
    neighbour.stdout.readline()
    lab.register("ml", cpu_env.python)
    ui.page.set_viewport_size({"width": 1240, "height": 3700})
    ui.serve(theme=theme, STANDIN=f"used_mib=9500;procs={neighbour.pid}:9216")
    cells = [TRAIN, MODEL, "torch.zeros(3000, 4096)", LEAK, LEAK, LEAK, "%gpumem", "%gpumem --track", "%gpumem --free"]
    ui.run_notebook([*cells, f"%%gpumem\n{LEAK}", f"raise RuntimeError({SMALL_CARD!r})"])

    outputs = ui.page.locator(".ipygpu")
    expect(outputs).to_have_count(7)
    _, growth, report, ledger, freed, cell, note = outputs.all_inner_texts()
    assert "keeps about 64 MiB more each time" in growth
    for words in ("idle.ipynb", "Out[3]", "optimizer state", "odd['<img src=x> $a_1$']"):
        assert words in report
    assert LEAK[:20] in ledger
    assert "Released 47 MiB" in freed
    assert "+64 MiB" in cell
    assert "0.46 GiB is reserved and unused" in note
    assert outputs.locator("img, mjx-container, script").count() == 0
    expect(ui.page.locator(".js-plotly-plot")).to_contain_text("[6]")
    ui.keep_cells(f"memory-{theme}")
