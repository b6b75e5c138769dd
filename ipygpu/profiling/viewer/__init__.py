"""The real TensorBoard, in a cell."""

from __future__ import annotations

import html
import json
import sys

from ipygpu.display import screen
from ipygpu.display.page import Code, Mark, Page
from ipygpu.errors import IpygpuError
from ipygpu.profiling.case import Case
from ipygpu.profiling.viewer import address, server

_IN_A_CELL_SECONDS = 60  # short, because saving the notebook writes the ticket to a file
_IN_A_TERMINAL_SECONDS = 600
_PAGE = "/#profile"


def show(case: Case, height: int) -> None:
    from IPython.display import display

    if not (isinstance(height, int) and height > 0):
        raise IpygpuError("The height must be a number of pixels above zero.")
    shown, capture = screen.current(), case.path
    if case.trace.framework == "torch":
        headline = Mark("info", "TensorBoard can't read PyTorch's traces. Perfetto can.")
        how = "Download this file, and open it at https://ui.perfetto.dev, which reads it within your browser:"
        shown.show(Page(headline, code=(Code(how, (str(capture),)),)))
        return
    in_cell, on_colab = isinstance(shown, screen.Notebook), "google.colab" in sys.modules
    route = address.route() if in_cell and not on_colab else address.DIRECT
    shown.progress(Page(Mark("pending", "Starting TensorBoard.")))
    try:
        # Colab's frame can't be relied on to keep a cookie, and there the notebook is not a file on the machine.
        seconds = None if on_colab else _IN_A_CELL_SECONDS if in_cell else _IN_A_TERMINAL_SECONDS
        port, ticket = server.offer(capture, seconds, has_steps=case.analysis.steps is not None)
    finally:
        shown.clear()
    url = f"{route.template.replace('%PORT%', str(port)).rstrip('/')}/{ticket}{_PAGE}"
    text = f"TensorBoard: {url}\nThe link opens in one browser only, and lasts until this Python ends."
    if not in_cell:
        print(text)
    elif on_colab:
        display({"application/javascript": _on_colab(port, ticket, height), "text/plain": "<TensorBoard>"}, raw=True)
    else:
        link = html.escape(url)
        frame = (
            f'<iframe src="{link}" title="TensorBoard" style="width:100%;height:{height}px;border:0"></iframe>'
            '<div class="mathjax_ignore tex2jax_ignore" style="opacity:0.75">'
            f'<a href="{link}" target="_blank" rel="noreferrer">Open in a new tab</a>. '
            f"It ends with the kernel. {html.escape(route.caveat)}</div>"
        )
        display({"text/html": frame, "text/plain": text}, raw=True)


def _on_colab(port: int, ticket: str, height: int) -> str:
    return f"""
google.colab.kernel.proxyPort({port}, {{cache: true}}).then(base => {{
  const frame = Object.assign(document.createElement("iframe"), {{width: "100%", height: {height}}});
  frame.style.border = 0;
  frame.src = base.replace(/\\/?$/, "/") + {json.dumps(f"{ticket}/?tensorboardColab=true#profile")};
  document.body.append(frame);
}});
"""
