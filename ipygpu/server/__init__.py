"""The Jupyter server extension behind the sidebar. It samples nothing until a client asks."""

from __future__ import annotations

from typing import TYPE_CHECKING

from traitlets import Bool, Float
from traitlets.config import Configurable

if TYPE_CHECKING:
    from jupyter_server.serverapp import ServerApp


class GpuMonitor(Configurable):
    demo = Bool(False, help="Show a simulated GPU, labelled as simulated, in place of the machine's.").tag(config=True)
    interval = Float(1.0, min=0.1, help="Seconds between samples while a sidebar is open.").tag(config=True)


def _load_jupyter_server_extension(server: ServerApp) -> None:
    from jupyter_server.utils import url_path_join

    from ipygpu.monitor.kernels import Kernels
    from ipygpu.monitor.service import Service
    from ipygpu.server import handlers

    options = GpuMonitor(parent=server)
    kernels = Kernels(server.kernel_manager, server.session_manager)
    service = Service(kernels, demo=options.demo, interval=options.interval)
    base = url_path_join(server.web_app.settings["base_url"], "ipygpu/api")
    routes = [(f"{base}/{path}", handler, {"service": service}) for path, handler in handlers.ROUTES.items()]
    server.web_app.add_handlers(".*$", routes)
