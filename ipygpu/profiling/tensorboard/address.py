"""How the user's browser can reach a port on the kernel's machine."""

from __future__ import annotations

import json
import os
import sys
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from jupyter_core.paths import ENV_CONFIG_PATH, jupyter_config_path, jupyter_runtime_dir

from ipygpu.doctor.diagnosis import diagnose
from ipygpu.errors import IpygpuError
from ipygpu.system.files import list_folder, read_text
from ipygpu.system.pythons import find_server


class Route(NamedTuple):
    template: str
    caveat: str = ""


DIRECT = Route("http://127.0.0.1:%PORT%/")


def route() -> Route:
    if template := os.environ.get("TENSORBOARD_PROXY_URL"):
        return Route(template)
    server, details = find_server(os.environ), _server_details()
    hub_prefix = os.environ.get("JUPYTERHUB_SERVICE_PREFIX")
    base_url = details.get("base_url") or hub_prefix
    if base_url and _has_proxy(server.python if server else None):
        return Route(f"{base_url.rstrip('/')}/proxy/%PORT%/")
    if server is None and not hub_prefix:
        return DIRECT
    server_python = (server and server.python) or sys.executable
    install = diagnose(python=server_python).install_command(["jupyter-server-proxy"])
    if hub_prefix:
        raise IpygpuError(
            "On JupyterHub, your browser can reach TensorBoard only through jupyter-server-proxy. "
            f"Install it where the server runs, and restart the server:\n  {install}"
        )
    # With the same host name as Jupyter's, the browser takes the cookie as its own site's.
    host = "localhost" if urlsplit(details.get("url", "")).hostname == "localhost" else "127.0.0.1"
    return Route(
        f"http://{host}:%PORT%/", f"If Jupyter runs on another machine, run this there and restart Jupyter: {install}"
    )


def _server_details() -> dict[str, str]:
    with suppress(ValueError, AttributeError):
        saved = json.loads(read_text(jupyter_runtime_dir(), f"jpserver-{os.environ.get('JPY_PARENT_PID')}.json"))
        return {key: value for key, value in saved.items() if key in ("base_url", "url") and isinstance(value, str)}
    return {}


def _has_proxy(server_python: str | None) -> bool:
    folders = jupyter_config_path()
    if server_python:  # the kernel's own environment says nothing of the server's
        own = os.path.join(os.path.dirname(os.path.dirname(server_python)), "etc", "jupyter")
        folders = [own, *(folder for folder in folders if folder not in ENV_CONFIG_PATH)]
    names = [name for folder in folders for name in list_folder(folder, "jupyter_server_config.d")]
    return any("server-proxy" in name.replace("_", "-") for name in names)
