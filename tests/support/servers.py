"""A real Jupyter server on loopback."""

import json
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress

from tests.support import jupyter_app, layouts

TOKEN = "for-tests"


def until(condition, seconds=60):
    """The condition's first true value. The limit only keeps a failure from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value


class Scenario:
    """The stand-in's scenario file, which it reads again on every call."""

    def __init__(self, lab, text=""):
        self.path = lab.env["STANDIN_FILE"] = lab.root / "scenario"
        self.set(text)

    def set(self, text):
        layouts.write(self.path.with_suffix(".new"), text).replace(self.path)


class Server:
    def __init__(self, lab, *options, app="jupyter_server", python=sys.executable, port=0, **variables):
        self.lab, self.log, self.url = lab, lab.root / "server.log", None
        self._has_front_end = app != "jupyter_server"
        fixed = ["--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={port}", "--ServerApp.base_url=/user/a/"]
        quiet = [
            "--LabApp.extension_manager=readonly",
            "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
            "--LanguageServerManager.autodetect=False",
        ]
        argv = [*jupyter_app.command(app, python), *fixed, f"--IdentityProvider.token={TOKEN}", *quiet, *options]
        with self.log.open("a") as log:
            self.process = subprocess.Popen(argv, env=lab.variables(**variables), cwd=lab.work, stdout=log, stderr=log)
        lab.on_close(self.stop)
        runtime = lab.home / f".local/share/jupyter/runtime/jpserver-{self.process.pid}.json"

        def details():
            assert self.process.poll() is None, self.log.read_text()
            return runtime.exists() and runtime.read_text()

        self.port = json.loads(until(details))["port"]
        self.url = f"http://127.0.0.1:{self.port}/user/a/"
        until(self._answers)

    def _answers(self):
        try:
            return self.request("api")
        except OSError:
            return False

    def request(self, path, method="GET", body=None, token=TOKEN, timeout=None):
        """(status, JSON)."""
        data = json.dumps(body or {}).encode() if method in ("POST", "PATCH") else None
        request = urllib.request.Request(
            self.url + path, data, {"Authorization": f"token {token}"} if token else {}, method=method
        )
        try:
            with urllib.request.urlopen(request, timeout=timeout) as response:
                return response.status, json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            with error:
                text = error.read()
            return error.code, json.loads(text) if text.startswith(b"{") else None

    def sample(self):
        return self.request("ipygpu/api/sample")[1]

    def session(self, path, kernel="python3"):
        # A front end rejects a session with no name, and then starts a second kernel for the notebook.
        model = {"path": path, "name": path.rpartition("/")[2], "type": "notebook", "kernel": {"name": kernel}}
        return self.request("api/sessions", "POST", model)[1]

    def client(self, kernel_id):
        from jupyter_client import BlockingKernelClient

        client = BlockingKernelClient()
        client.load_connection_file(self.lab.home / f".local/share/jupyter/runtime/kernel-{kernel_id}.json")
        client.start_channels(hb=False)
        self.lab.on_close(client.stop_channels)
        client.wait_for_ready(60)
        return client

    def holder(self, path, kernel="python3", pid="os.getpid()"):
        """A notebook whose kernel has the driver loaded: (session, client, PID)."""
        layouts.write(self.lab.work / path, notebook([], kernel))
        session = self.session(path, kernel)
        client = self.client(session["kernel"]["id"])
        code = "import ctypes, os, subprocess, sys; ctypes.CDLL('libcuda.so.1')"
        reply = client.execute(code, user_expressions={"pid": pid}, reply=True, timeout=60)["content"]
        return session, client, int(reply["user_expressions"]["pid"]["data"]["text/plain"])

    def stop(self):
        """Jupyter Server never exits if it stops during a request for files, which a front end makes at any time.

        A server with no front end must exit, which shows that no thread of ours holds it.
        """
        seconds = 15 if self._has_front_end else 60
        if self.url and self.process.poll() is None:
            # It can miss a signal that comes while it writes to its log. It may exit without answering this.
            with suppress(OSError):
                self.request("api/shutdown", "POST", timeout=seconds)
        else:
            self.process.kill()
        try:
            self.process.wait(seconds)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
            assert self._has_front_end, f"The server did not exit. Its log ends:\n{self.log.read_text()[-4000:]}"


def notebook(cells, kernel):
    cells = [
        {"cell_type": "code", "source": code, "metadata": {}, "outputs": [], "execution_count": None} for code in cells
    ]
    metadata = {"kernelspec": {"name": kernel, "display_name": kernel.title()}}
    return json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4})
