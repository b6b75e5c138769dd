"""Real kernels. Run as a script, this file is the process that stands where a Jupyter server would."""

import itertools
import json
import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field

from jupyter_client import BlockingKernelClient, KernelManager

# The tests' own path comes last, because on a GPU machine jupyter_client is not installed but carried.
_SERVE = f"import runpy, sys; sys.path += {sys.path!r}; runpy.run_path({__file__!r}, run_name='__main__')"


@dataclass
class Cell:
    messages: list = field(default_factory=list)
    reply: dict = field(default_factory=dict)

    def of(self, *kinds):
        return [message["content"] for message in self.messages if message["msg_type"] in kinds]

    def stream(self, name):
        return "".join(content["text"] for content in self.of("stream") if content["name"] == name)

    @property
    def displays(self):
        return [content["data"] for content in self.of("display_data", "update_display_data")]

    @property
    def text(self):
        """The last thing displayed, with its line breaks undone."""
        return " ".join(self.displays[-1]["text/plain"].split())


class Kernel:
    def __init__(self, name, env, cwd, server=(sys.executable, "-I", "-c", _SERVE), local_path=str):
        """`local_path` turns a path of the server's into one of ours."""
        self._local_path = local_path
        self._server = subprocess.Popen(
            [*server, name],
            env=env,
            cwd=cwd,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._client = None
        self._connect()

    def _connect(self):
        if self._client:
            self._client.stop_channels()
        announcement = self._server.stdout.readline()
        assert announcement, "the kernel could not be launched: the reason is on stderr"
        started = json.loads(announcement)
        self.pid = started["pid"]
        self._client = BlockingKernelClient(connection_file=self._local_path(started["file"]))
        self._client.load_connection_file()
        self._client.start_channels(hb=False)  # a slow start would count as a death
        self._client.wait_for_ready(180)  # under Wine on a busy machine, a start can take half a minute

    def run(self, code, *, ok=True, interrupt_on=None, timeout=240):
        """`interrupt_on` is a kind of message, at the first of which the kernel is interrupted."""
        cell = Cell()

        def keep(message):
            cell.messages.append(message | {"received": time.monotonic()})
            if message["msg_type"] == interrupt_on and len(cell.of(interrupt_on)) == 1:
                print("interrupt", file=self._server.stdin, flush=True)

        cell.reply = self._client.execute_interactive(code, output_hook=keep, timeout=timeout, stop_on_error=False)[
            "content"
        ]
        assert (cell.reply["status"] == "ok") == ok, (cell.reply.get("evalue"), cell.stream("stderr"))
        return cell

    def value(self, expression):
        cell = self.run(f"print('value:', __import__('json').dumps({expression}))")
        return json.loads(cell.stream("stdout").rpartition("value:")[2])

    def json(self, magic):
        return json.loads(self.run(f"{magic} --json").stream("stdout"))

    def wait_for(self, is_wanted):
        while not is_wanted(self._client.get_iopub_msg(timeout=60)):
            pass

    def has_more_to_say(self):
        return self._client.iopub_channel.msg_ready()

    def restart(self):
        print("restart", file=self._server.stdin, flush=True)
        self._connect()

    def stop(self):
        if self._server.returncode is None:
            self._client.stop_channels()
            self._server.communicate()


def _is_free(port):
    with socket.socket() as probe, suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


def _own_ports():
    """Below those that the system hands out. Jupyter's own choice can be taken by another test before it is bound."""
    if sys.platform == "win32":  # under Wine, each PC has the same few PIDs
        return {}
    names = ("shell_port", "iopub_port", "stdin_port", "control_port", "hb_port")
    first = 10_000 + os.getpid() % 4000 * len(names)  # servers that start together look in different places
    return dict(zip(names, filter(_is_free, itertools.count(first)), strict=False)) | {"cache_ports": False}


def serve(name):
    def start():
        manager = KernelManager(kernel_name=name, **_own_ports())
        manager.start_kernel(stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return manager

    def announce():
        print(json.dumps({"file": manager.connection_file, "pid": manager.provisioner.pid}), flush=True)

    manager = start()
    announce()
    for command in sys.stdin:
        if command.strip() == "interrupt":
            manager.interrupt_kernel()
            continue
        if sys.platform == "win32":  # Wine sometimes keeps a killed process's ports, so the next kernel gets new ones
            manager.shutdown_kernel(now=True)
            manager = start()
        else:
            manager.restart_kernel(now=True)
        announce()
    manager.shutdown_kernel(now=True)


if __name__ == "__main__":
    serve(sys.argv[1])
