"""Runs as a script: TensorBoard with its profile plugin, on loopback, behind a secret.

Its arguments are the names of the frameworks, which it must not import.

Each capture is served under a random ticket. The first request for a ticket gets the secret as a cookie, and
all later ones need that cookie. So the ticket in a saved notebook or in a server's log admits nobody.
"""

from __future__ import annotations

import gzip
import hmac
import importlib
import json
import logging
import os
import re
import secrets
import shutil
import signal
import sys
import tempfile
import threading
import time
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]
_COOKIES = {
    "ipygpu": "SameSite=Lax",
    "ipygpu_framed": "SameSite=None; Secure; Partitioned",  # for a frame in another site, as in VS Code
}
_REFUSAL = (
    b"This TensorBoard link has expired, or was used in another browser. For a new link, run: %gpuprofile --tensorboard"
)
# A cell loads this picture to learn whether its frame would show TensorBoard.
PROBE, PROBE_SIZE = "ipygpu-probe.svg", (35, 3)
_PICTURE = b'<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d"/>' % PROBE_SIZE


@dataclass
class _View:
    application: Application
    is_open_to_all: bool
    admits_until: float


class _Gate:
    def __init__(self) -> None:
        self._secret = secrets.token_hex(24)
        self._views: dict[str, _View] = {}
        self._lock = threading.Lock()

    def add(self, application: Application, seconds: float | None) -> str:
        ticket = secrets.token_hex(16)
        self._views[ticket] = _View(application, seconds is None, time.monotonic() + (seconds or 0))
        return ticket

    def __call__(self, request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        ticket, _, rest = request["PATH_INFO"].lstrip("/").partition("/")
        view = self._views.get(ticket)
        is_first = False
        if view and not rest:  # a cookie's path defaults to the folder of the page that set it
            with self._lock:
                is_first, view.admits_until = time.monotonic() < view.admits_until, 0
        if not (view and (is_first or view.is_open_to_all or self._has_secret(request))):
            respond("403 Forbidden", [("Content-Type", "text/plain"), ("Content-Length", str(len(_REFUSAL)))])
            return [_REFUSAL]
        if rest == PROBE:
            respond("200 OK", [("Content-Type", "image/svg+xml"), ("Content-Length", str(len(_PICTURE)))])
            return [_PICTURE]

        def respond_with_cookie(status: str, headers: list[tuple[str, str]], *error: object) -> object:
            cookies = [("Set-Cookie", f"{name}={self._secret}; HttpOnly; {rule}") for name, rule in _COOKIES.items()]
            return respond(status, [*headers, *cookies], *error)

        inner = request | {"SCRIPT_NAME": f"/{ticket}", "PATH_INFO": f"/{rest}"}
        return view.application(inner, respond_with_cookie if is_first else respond)

    def _has_secret(self, request: dict[str, Any]) -> bool:
        values = (pair.partition("=")[2].strip().encode() for pair in request.get("HTTP_COOKIE", "").split(";"))
        return any(hmac.compare_digest(value, self._secret.encode()) for value in values)


def _private_logdir(capture: str, root: str) -> str:
    """The plugin writes caches beside a capture, so it gets a copy in TensorBoard's layout."""
    logdir = tempfile.mkdtemp(dir=root)
    session = os.path.join(
        logdir, "plugins", "profile", time.strftime("%Y_%m_%d_%H_%M_%S", time.localtime(os.path.getmtime(capture)))
    )
    os.makedirs(session)
    with open(capture, "rb") as file:
        is_packed = file.read(2) == b"\x1f\x8b"
    with (
        (gzip.open if is_packed else open)(capture, "rb") as source,
        open(os.path.join(session, "host.xplane.pb"), "wb") as copy,
    ):
        shutil.copyfileobj(source, copy)
    return logdir


def _tensorboard(logdir: str) -> Application:
    module = importlib.import_module
    board = module("tensorboard.program").TensorBoard(
        plugins=[
            module("tensorboard.plugins.core.core_plugin").CorePluginLoader(),
            module("xprof.profile_plugin_loader").ProfilePluginLoader(),
        ],
        server_class=lambda application, _: application,
    )
    # The fast loader would open a port of its own.
    board.configure(argv=["tensorboard"], logdir=logdir, load_fast="false", reload_interval=0)
    application: Application = board._make_server()
    return application


def _with_step_time(application: Application) -> Application:
    """XProf takes a run for inference, and hides its step time, unless it finds gradients in an XLA module."""

    def answer(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if "tag=overview_page" not in request.get("QUERY_STRING", "").split("&"):
            return application(request, respond)
        response = importlib.import_module("werkzeug").Response.from_app(application, request, buffered=True)
        page = response.get_data()
        if response.headers.pop("Content-Encoding", None) == "gzip":
            page = gzip.decompress(page)
        response.set_data(re.sub(rb'("is_training": ?)"false"', rb'\1"true"', page))
        body: Iterable[bytes] = response(request, respond)
        return body

    return answer


def _end_with_parent(parent: int) -> None:
    """The pipe alone is not enough: the kernel's forked children hold it open."""
    while os.getppid() == parent:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    # Neither part needs a framework, and importing one costs seconds and may take the GPU.
    sys.modules.update(dict.fromkeys(sys.argv[1:]))  # type: ignore[arg-type]
    # Before 2.21 TensorBoard imports this, which has left setuptools, for parts that are not used here.
    sys.modules["pkg_resources"] = types.ModuleType("pkg_resources")
    serving = importlib.import_module("werkzeug.serving")
    logging.getLogger("werkzeug").setLevel("ERROR")
    importlib.import_module("xprof.profile_plugin")  # TensorBoard would only log a plugin that fails
    gate = _Gate()
    server = serving.make_server("127.0.0.1", 0, gate, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    applications: dict[tuple[str, float], Application] = {}
    root = tempfile.mkdtemp(prefix="ipygpu-tensorboard-")
    try:
        for request in map(json.loads, sys.stdin):
            try:
                key = request["capture"], os.path.getmtime(request["capture"])
                if key not in applications:
                    board = _tensorboard(_private_logdir(request["capture"], root))
                    applications[key] = _with_step_time(board) if request["has_steps"] else board
                answer = {"port": server.server_port, "ticket": gate.add(applications[key], request["seconds"])}
            except OSError as error:
                answer = {"error": error.strerror}
            print(json.dumps({"id": request["id"], **answer}), file=answers, flush=True)
    finally:
        shutil.rmtree(root, ignore_errors=True)


if __name__ == "__main__":
    main()
