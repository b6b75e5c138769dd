"""Runs a Jupyter application as `python -m APP` would, in a way that is safe beside other tests."""

import runpy
import socket
import sys

from jupyter_client.connect import LocalPortCache

_RUN_THIS_FILE = f"import runpy; runpy.run_path({__file__!r}, run_name='__main__')"


def command(app, python):
    return [python, "-c", _RUN_THIS_FILE, app]


class HeldPorts(LocalPortCache):
    """Jupyter lets go of a kernel's ports before the kernel binds them, so another test can be given one.

    Linux does not hand out a port that is bound. A kernel can still bind it, as long as the holder does not listen.
    """

    def __init__(self):
        super().__init__()
        self._holders = []

    def find_available_port(self, ip):
        holder = socket.socket()
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((ip, 0))
        self._holders.append(holder)
        return holder.getsockname()[1]


if __name__ == "__main__":
    HeldPorts.instance()  # from now on, this is also LocalPortCache's instance
    sys.modules["rfc3987_syntax"] = None  # importing it builds a grammar for seconds, and jsonschema can do without
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
