"""The timeline in JupyterLab: what it answers, and how it fits."""

import itertools

import pytest
from playwright.sync_api import expect

from tests.support import layouts
from tests.support.captures import kineto, span, torch_steps
from tests.support.ui import THEMES

pytestmark = pytest.mark.browser

ADD = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int, char*)"


def capture():
    """Eight steps of 25 ms. 2,000 kernels take 5 µs, and one in the seventh step takes 1.017 ms."""
    events = torch_steps(8, waiting=4000, copying=1000, length=25_000)
    origin = events[0]["ts"]
    for step in range(origin, origin + 200_000, 25_000):
        events += [span("kernel", "tiny", step + 5000 + 20 * number, 5, 7, device=0) for number in range(250)]
        events.append(span("cpu_op", "aten::mm", step + 5000, 9000))
        events.append(span("kernel", "ncclKernel_AllReduce_RING_LL_Sum_float", step + 16_000, 8000, 9, device=0))
    return kineto([*events, span("kernel", ADD, origin + 163_000, 1017, 7, device=0)])


def overlap(one, other):
    return all(
        min(one[at] + one[size], other[at] + other[size]) - max(one[at], other[at]) > 1
        for at, size in (("x", "width"), ("y", "height"))
    )


@pytest.mark.parametrize("theme", THEMES)
def test_the_timeline_names_the_longest_kernel_gives_durations_and_fits(lab, ui, env, theme):
    layouts.write(lab.work / "trace.json", capture().decode())
    lab.register("ml", env.with_ipygpu().python)
    ui.serve(theme=theme)
    ui.page.set_viewport_size({"width": 1240, "height": 2600})
    ui.run_notebook(
        ["%load_ext ipygpu\n%gpuprofile trace.json", "import ipygpu\nipygpu.load_profile('trace.json').figure()"]
    )
    charts = ui.page.locator(".js-plotly-plot")
    expect(charts).to_have_count(2)
    for chart in charts.all():
        expect(chart).to_contain_text("Longest kernel: 1.02 ms")
        expect(chart.locator('.modebar-btn[data-title="Zoom"]')).to_have_count(1)
        expect(chart.locator('.modebar-btn[data-title^="Share"]')).to_have_count(0)

    chart = charts.first
    bar = chart.locator(".shapelayer path").last.bounding_box()
    ui.page.mouse.move(bar["x"] + bar["width"] / 2, bar["y"] + bar["height"] * 0.7)
    expect(chart.locator(".hovertext .line")).to_contain_text(["<CUDAFunctor_add, float>", "1.02 ms", "at 163 ms"])
    ui.keep(f"timeline-{theme}", clip=chart.bounding_box())

    name = ui.page.locator(".ipygpu td details", has_text="CUDAFunctor_add")
    expect(name.get_by_text(ADD)).to_be_hidden()
    name.locator("summary").click()
    expect(name.get_by_text(ADD)).to_be_visible()

    wide = chart.bounding_box()
    ui.page.set_viewport_size({"width": 480, "height": 2600})
    ui.page.wait_for_function("[...document.querySelectorAll('.main-svg')].every(svg => svg.clientWidth < 480)")
    ui.keep_cells(f"timeline-narrow-{theme}")
    frame, plot = chart.bounding_box(), chart.locator(".nsewdrag").bounding_box()
    assert frame["height"] == pytest.approx(wide["height"], abs=10)
    assert plot["width"] > 0.8 * frame["width"]
    entries = [entry.bounding_box() for entry in chart.locator(".legendtext").all()]
    assert not any(overlap(*pair) for pair in itertools.combinations([plot, *entries], 2))
    for box in (*entries, *(label.bounding_box() for label in chart.locator(".annotation-text").all())):
        assert frame["x"] <= box["x"] <= frame["x"] + frame["width"] - box["width"]
        assert box["y"] + box["height"] <= frame["y"] + frame["height"]
    for output in ui.page.locator(".jp-OutputArea-output").all():
        assert output.evaluate("output => output.scrollWidth <= output.clientWidth + 1")
