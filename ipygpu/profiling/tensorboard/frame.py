"""The cell's HTML. A saved notebook keeps it long after the server has gone, so it asks before it shows the frame."""

from __future__ import annotations

import html
import os
import re
import shlex
from pathlib import Path

from ipygpu.profiling.tensorboard.host_tensorboard import PROBE, PROBE_SIZE

PAGE = "#profile"
_PATIENCE_MS = 8000  # a port can accept and never answer, and not every browser reports a frame that failed

# A page can't look into another origin's frame, but it can load a picture from there. That needs the cookie, which
# the frame's own request earns. The picture's size tells it from whatever another program on the port may send.
_SCRIPT = """
document.querySelectorAll("[data-ipygpu-tensorboard]").forEach(box => {
  if (box.isWatched) return;
  box.isWatched = true;
  const {probe, size, patience} = box.dataset, frame = box.querySelector("iframe"), height = frame.style.height;
  const lines = box.querySelectorAll("[data-state]");
  const show = state => {
    lines.forEach(line => line.style.display = line.dataset.state === state ? "" : "none");
    Object.assign(frame.style, state === "live" ? {height, visibility: ""} : {height: 0, visibility: "hidden"});
  };
  const isLive = () => new Promise(answer => {
    const picture = new Image();
    picture.onload = picture.onerror = () => answer(`${picture.naturalWidth}x${picture.naturalHeight}` === size);
    picture.src = `${probe}?${Math.random()}`;
  });
  show("opening");
  const timer = setTimeout(async () => {
    show("stopped");
    if (await isLive()) show("live");
  }, patience);
  frame.addEventListener("load", async () => {
    const live = await isLive();
    clearTimeout(timer);
    show(live ? "live" : "stopped");
    if (!live) frame.remove();
  });
});
"""


def reopening_command(capture: Path) -> str:
    word = shlex.quote(Path(os.path.abspath(capture)).as_posix())
    # IPython fills in `{name}` and `$name` before the magic reads its quotes.
    word = re.sub(r"\$(?=[\w.])", "$''", word).replace("{", "{{").replace("}", "}}")
    return f"%gpuprofile {word} --tensorboard"


def to_html(base: str, height: int, caveat: str, command: str) -> str:
    """An untrusted notebook drops the frame and the script, so the line that starts out visible is the stopped one."""
    link, probe, caveat = html.escape(base + PAGE), html.escape(base + PROBE), html.escape(caveat)
    width, tall = PROBE_SIZE
    return (
        f'<div class="mathjax_ignore tex2jax_ignore" data-ipygpu-tensorboard data-probe="{probe}" '
        f'data-size="{width}x{tall}" data-patience="{_PATIENCE_MS}">'
        f'<iframe src="{link}" title="TensorBoard" '
        f'style="display:block;width:100%;height:{height}px;border:0"></iframe>'
        '<div data-state="opening" style="display:none;opacity:0.75">Opening TensorBoard.</div>'
        '<div data-state="live" style="display:none;opacity:0.75">'
        f'<a href="{link}" target="_blank" rel="noreferrer">Open in a new tab</a>. '
        "TensorBoard stops when the kernel does.</div>"
        '<div data-state="stopped">This TensorBoard has stopped, or this page can\'t reach it. To open it again, run '
        f'<code style="white-space:pre-wrap">{html.escape(command)}</code>'
        f'<div style="opacity:0.75">{caveat}</div></div>'
        f"</div><script>{_SCRIPT}</script>"
    )
