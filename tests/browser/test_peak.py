"""The PyTorch part of the memory notebook, in real JupyterLab, on the real allocator over the runtime stand-in."""

import json
import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.runtime import Machine, runtime_lab  # noqa: F401 - a fixture
from tests.support.ui import THEMES

pytestmark = [pytest.mark.browser, pytest.mark.truth, pytest.mark.timeout(1200)]
NOTEBOOK = Path(__file__).parents[2] / "notebooks/who-has-my-memory.ipynb"


@pytest.mark.parametrize("theme", THEMES if "IPYGPU_SCREENSHOTS" in os.environ else ["dark"])
def test_the_peak_the_batch_size_the_loan_and_running_out(lab, runtime_lab, ui, theme):  # noqa: F811
    variables = runtime_lab.variables(**Machine(runtime_lab, 8192).variables)
    stand_in = {name: value for name, value in variables.items() if name.startswith(("LD_", "STANDIN"))}
    lab.register("ml", None, json.loads((runtime_lab.kernels / "torch/kernel.json").read_text())["argv"], env=stand_in)
    tagged = [cell for cell in json.loads(NOTEBOOK.read_text())["cells"] if cell["metadata"].get("tags") == ["pytorch"]]
    *cells, _ = ("".join(cell["source"]) for cell in tagged)
    ui.page.set_viewport_size({"width": 1240, "height": 7000})
    ui.serve(theme=theme)
    ui.run_notebook(["%load_ext ipygpu\nimport ipygpu\n%xmode Minimal", *cells, "%%gpumem\nstep(400)"])

    outputs = ui.page.locator(".ipygpu")
    expect(outputs.last).to_contain_text("why memory ran out", timeout=300_000)
    ui.keep_cells(f"notebook-{theme}")
    ui.keep(f"peak-{theme}", clip=ui.page.locator(".jp-Cell").nth(2).bounding_box())
    peak, batch, *lending, failed_peak, note = outputs.all_inner_texts()
    for words in ("of that was activations", "model.layers[*].self_attn (6 layers)", "Checkpointing would save"):
        assert words in peak
    assert "batch" in batch
    assert "RAM" in lending[0]
    assert "of that was activations" in failed_peak
    assert "gpu-too-small" in note
    assert outputs.first.locator("img").evaluate("picture => picture.naturalWidth") > 0
