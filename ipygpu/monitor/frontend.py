"""Whether the front end can show widgets. It can't be asked during a cell, so this goes by what is installed."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Literal

from ipygpu.display import progress
from ipygpu.system.pythons import find_server

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

Mode = Literal["widget", "html", "text"]
_MANAGER = os.path.join("labextensions", "@jupyter-widgets", "jupyterlab-manager")


def best_mode(shell: InteractiveShell | None) -> Mode:
    """Where in doubt it is live HTML, which works everywhere."""
    from jupyter_core.paths import ENV_JUPYTER_PATH, jupyter_path

    if not hasattr(shell, "kernel"):
        return "text"
    if not progress.fits_kernel():  # nbconvert and papermill keep only what is stored
        return "html"
    if is_colab_or_vscode():
        return "widget"
    server = find_server(os.environ)
    if server is None or server.python is None:
        return "html"
    own = os.path.join(os.path.dirname(os.path.dirname(server.python)), "share", "jupyter")
    folders = [own, *(folder for folder in jupyter_path() if folder not in ENV_JUPYTER_PATH)]
    return "widget" if any(os.path.isdir(os.path.join(folder, _MANAGER)) for folder in folders) else "html"


def is_colab_or_vscode() -> bool:
    if "google.colab" in sys.modules:
        return True
    return bool({"VSCODE_PID", "VSCODE_CWD"} & os.environ.keys()) and find_server(os.environ) is None
