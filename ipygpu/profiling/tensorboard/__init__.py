"""The real TensorBoard, in a cell."""

from __future__ import annotations

import json
import sys

from ipygpu import frameworks
from ipygpu.display import screen
from ipygpu.display.page import Code, Mark, Page
from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.profiler import TraceFormat
from ipygpu.profiling.analysis.capture import AnalysedCapture
from ipygpu.profiling.tensorboard import address, frame, server

_IN_A_CELL_SECONDS = 60  # short, because saving the notebook writes the ticket to a file
_IN_A_TERMINAL_SECONDS = 600


def show(capture: AnalysedCapture, height: int) -> None:
    from IPython.display import display

    if not (isinstance(height, int) and height > 0):
        raise IpygpuError("The height must be a number of pixels above zero.")
    shown = screen.current()
    if capture.trace.format is TraceFormat.KINETO:
        whose = f"{frameworks.title(capture.framework)}'s" if capture.framework else "these"
        headline = Mark("info", f"TensorBoard can't read {whose} traces. Perfetto can.")
        how = "Download this file, and open it at https://ui.perfetto.dev, which reads it within your browser:"
        shown.show(Page(headline, code=(Code(how, (str(capture.path),)),)))
        return
    if capture.trace.format is TraceFormat.NSIGHT:
        headline = Mark("info", "TensorBoard can't read this export. Open its .nsys-rep in Nsight Systems.")
        how = "Nsight Systems opens the report that the export was made from, which usually has the same name:"
        shown.show(Page(headline, code=(Code(how, (str(capture.path.with_suffix(".nsys-rep")),)),)))
        return
    in_cell, on_colab = isinstance(shown, screen.Notebook), "google.colab" in sys.modules
    route = address.route() if in_cell and not on_colab else address.DIRECT
    shown.progress(Page(Mark("pending", "Starting TensorBoard.")))
    try:
        seconds = _ticket_seconds(in_cell=in_cell, on_colab=on_colab)
        port, ticket = server.offer(capture.path, seconds, has_steps=capture.analysis.steps is not None)
    finally:
        shown.clear()
    base = f"{route.template.replace('%PORT%', str(port)).rstrip('/')}/{ticket}/"
    text = (
        f"TensorBoard: {base}{frame.PAGE}\n"
        "The link opens in one browser only, and lasts until this Python process ends."
    )
    if not in_cell:
        print(text)
    elif on_colab:
        display(
            {"application/javascript": _colab_script(port, ticket, height), "text/plain": "<TensorBoard>"}, raw=True
        )
    else:
        command = frame.reopening_command(capture.path)
        page = frame.to_html(base, height, route.caveat, command)
        display({"text/html": page, "text/plain": f"{text}\nTo open it again, run: {command}"}, raw=True)


def _ticket_seconds(*, in_cell: bool, on_colab: bool) -> float | None:
    if on_colab:  # its frame can't be relied on to keep a cookie, and there the notebook is not a file on the machine
        return None
    return _IN_A_CELL_SECONDS if in_cell else _IN_A_TERMINAL_SECONDS


def _colab_script(port: int, ticket: str, height: int) -> str:
    return f"""
google.colab.kernel.proxyPort({port}, {{cache: true}}).then(base => {{
  const frame = Object.assign(document.createElement("iframe"), {{width: "100%", height: {height}}});
  frame.style.border = 0;
  frame.src = base.replace(/\\/?$/, "/") + {json.dumps(f"{ticket}/?tensorboardColab=true#profile")};
  document.body.append(frame);
}});
"""
