"""The report in real JupyterLab."""

import pytest

from tests.support import layouts
from tests.support.ui import THEMES

pytestmark = pytest.mark.browser
CONTRAST = """element => {
    const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).reduce((sum, part) => sum + part / 765, 0);
    const page = document.querySelector('.jp-Notebook');
    return Math.abs(light(getComputedStyle(element).color) - light(getComputedStyle(page).backgroundColor));
}"""
# For the README's picture, which has no use for the marks of the active cell.
NO_CURSOR = ".jp-cell-toolbar, .jp-Collapser { visibility: hidden } .jp-Cell { box-shadow: none !important }"


@pytest.mark.parametrize("theme", THEMES)
def test_a_fault_is_shown_and_repaired(lab, make_env, ui, theme):
    env = make_env("home/envs/ml").with_ipygpu()
    layouts.asker(env.site, without=["cusolver"])
    lab.register("ml", env.python)
    ui.serve(theme=theme, PATH=f"{env.prefix}/bin:/usr/bin:/bin")
    page = ui.page
    page.set_viewport_size({"width": 1090, "height": 1200})
    ui.run_notebook(["%load_ext ipygpu\n%gpucheck", "%gpufix"])
    page.add_style_tag(content=NO_CURSOR)
    broken, repaired = page.locator(".ipygpu").all()
    assert "cuSOLVER is installed, but TensorFlow does not look where it is." in broken.inner_text()
    assert "Repaired. TensorFlow 2.21.0 is ready" in repaired.inner_text()
    assert broken.locator("b").first.evaluate(CONTRAST) > 0.7
    ui.keep_cells(f"repair-{theme}")
    assert "libcufft.so.11" not in broken.inner_text()
    broken.get_by_text("details").click()
    assert "libcufft.so.11" in broken.inner_text()
    ui.keep_cells(f"details-{theme}")


@pytest.mark.parametrize("theme", THEMES)
def test_the_other_libraries_have_a_line_each(lab, make_env, ui, theme):
    env = make_env("home/envs/ml").with_ipygpu()
    core = layouts.library(env.site / "fastops/core.so", links=env.files("libcufft.so.11"))
    start = layouts.write(env.site / "fastops/__init__.py", f"import ctypes; ctypes.CDLL({str(core)!r})")
    layouts.distribution(env.site, "fastops", "1.0", [start, core], ["tensorflow"])
    layouts.distribution(env.site, "keras", "3.16.0", [layouts.write(env.site / "keras/__init__.py", "")])
    lab.register("ml", env.python)
    ui.serve(theme=theme, PATH=f"{env.prefix}/bin:/usr/bin:/bin")
    ui.run_notebook(["%load_ext ipygpu\n%gpucheck", "%gpufix", "import fastops\n%gpucheck fastops"])
    broken, _, repaired = (" ".join(report.inner_text().split()) for report in ui.page.locator(".ipygpu").all())
    assert "fastops 1.0 ✗ no GPU see library-unreachable, above Keras 3.16.0 ✓ ready" in broken
    assert "fastops 1.0 ✓ ready" in repaired
    ui.keep_cells(f"libraries-{theme}")


@pytest.mark.parametrize("theme", THEMES)
def test_the_terminal_is_shown_beside_the_kernel_and_values_stay_text(lab, make_env, ui, theme):
    env = make_env("home/envs/ml").with_ipygpu()
    folder = env.move("libcupti.so*", lab.home / "cuda/extras/CUPTI/lib64")
    odd = "$a_1$<img src=x>"
    lab.bashrc(f"export LD_LIBRARY_PATH={folder} CUDA_HOME='{odd}'")
    cells = ["%load_ext ipygpu\n%gpucheck", "%gpucheck --all-kernels", "%%capture\n%gpufix", "%gpucheck"]
    lab.register("ml", env.python)
    ui.serve(theme=theme)
    ui.run_notebook(cells)
    page = ui.page
    reports = page.locator(".ipygpu")
    assert "Your terminal finds CUPTI, and this kernel does not." in reports.first.inner_text()
    assert odd in reports.first.inner_text()
    assert reports.locator("img, mjx-container, script").count() == 0
    assert reports.last.inner_text().startswith("✓")
    ui.keep_cells(f"terminal-{theme}")
