"""The tests' servers keep a starting kernel's ports from other tests."""

import json
import socket
import sys

import pytest

from tests.support.servers import Server


def test_the_ports_are_taken_before_the_kernel_binds_them(lab):
    lab.register("slow", None, argv=[sys.executable, "-c", "import signal; signal.pause()"])
    server = Server(lab, "--KernelManager.shutdown_wait_time=0.2")
    kernel_id = server.session("a.ipynb", "slow")["kernel"]["id"]
    connection = json.loads((lab.home / f".local/share/jupyter/runtime/kernel-{kernel_id}.json").read_text())
    for channel in ("shell", "iopub", "stdin", "control", "hb"):
        with socket.socket() as other, pytest.raises(OSError, match="in use"):
            other.bind(("127.0.0.1", connection[f"{channel}_port"]))
