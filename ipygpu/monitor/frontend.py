"""Whether the front end can show widgets. It can't be asked during a cell, so this goes by what is installed."""

from __future__ import annotations

import json
import os
import sys
from importlib import metadata
from typing import TYPE_CHECKING, Literal

from ipygpu.display import progress
from ipygpu.system.pythons import find_server

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

Mode = Literal["widget", "html", "text"]
_MANAGER = os.path.join("labextensions", "@jupyter-widgets", "jupyterlab-manager")
_FIRST_MANAGER_FOR_IPYWIDGETS_8 = 5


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
    manager = next(filter(os.path.isdir, (os.path.join(folder, _MANAGER) for folder in folders)), None)
    return "widget" if manager and _suits_ipywidgets(manager) else "html"


def is_colab_or_vscode() -> bool:
    if "google.colab" in sys.modules:
        return True
    return bool({"VSCODE_PID", "VSCODE_CWD"} & os.environ.keys()) and find_server(os.environ) is None


def _suits_ipywidgets(manager: str) -> bool:
    """The server's extension for ipywidgets 8 shows an error in place of a widget from ipywidgets 7."""
    try:
        with open(os.path.join(manager, "package.json"), encoding="utf-8") as file:
            is_for_8 = int(json.load(file)["version"].partition(".")[0]) >= _FIRST_MANAGER_FOR_IPYWIDGETS_8
        return is_for_8 != metadata.version("ipywidgets").startswith("7.")
    except (OSError, ValueError, KeyError, metadata.PackageNotFoundError):
        return False
