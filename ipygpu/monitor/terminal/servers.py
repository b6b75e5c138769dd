"""Asking one of the user's Jupyter servers what its kernels are called.

The request carries the server's token. It is therefore sent only to a socket on this machine that the server's own
process listens on: on a shared machine, the port in a stale file may be someone else's by now. `http.client` uses no
proxy and follows no redirect.
"""

from __future__ import annotations

import http.client
import ipaddress
import json
import socket
import struct
import sys
from typing import Any
from urllib.parse import quote

import psutil

from ipygpu.monitor.samples import SCHEMA, Owner
from ipygpu.system.files import read_text

_TIMEOUT_SECONDS = 5
_LARGEST_ANSWER = 2**22
_LOOPBACK_FOR_ANY = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_FIELD_TYPES: dict[str, type | tuple[type, ...]] = {
    "notebook": str,
    "kernel_id": str,
    "state": str,
    "since": (int, float),
    "cell": int,
}


class RefusedError(Exception):
    """The server lacks the extension, or does not accept the token. Asking again would only fill its log."""


class Server:
    def __init__(self, pid: int, path: str) -> None:
        """`path` is the server's jpserver-PID.json."""
        self._pid, self._path = pid, path
        self._details: dict[str, Any] = {}
        self._connection: http.client.HTTPConnection | None = None

    def kernels(self) -> dict[int, Owner]:
        """By PID. It raises for any failure, and the error is not to be shown, since it may quote the token."""
        # The connection is kept, because finding out who listens takes longer than the request.
        connection, self._connection = self._connection or self._connect(), None
        try:
            token = self._details.get("token")
            route = quote(self._details["base_url"], safe="/%@:+,=") + "ipygpu/api/kernels"
            connection.request("GET", route, headers={"Authorization": f"token {token}"} if token else {})
            response = connection.getresponse()
            if 300 <= response.status < 500:
                raise RefusedError
            owners = _owners(json.loads(response.read(_LARGEST_ANSWER)))
        except Exception:
            connection.close()
            raise
        self._connection = connection if connection.sock else None
        return owners

    def _connect(self) -> http.client.HTTPConnection:
        self._details = details = json.loads(read_text(self._path))
        process = psutil.Process(self._pid)
        if details["pid"] != self._pid or process.username() != psutil.Process().username():
            raise RefusedError
        if details.get("sock"):
            channel = _unix_socket_of(process, details["sock"])
        else:
            channel = _loopback_socket_of(process, details["port"])
        if details.get("secure"):
            channel = _encrypted(channel)
        connection = http.client.HTTPConnection("localhost")
        connection.auto_open = False  # it must never connect by itself, to a listener that nobody has checked
        connection.sock = channel
        return connection


def _loopback_socket_of(process: psutil.Process, port: int) -> socket.socket:
    sockets = process.net_connections if hasattr(process, "net_connections") else process.connections  # before psutil 6
    for listener in sockets("tcp"):
        if listener.status == psutil.CONN_LISTEN and listener.laddr.port == port:
            address = _LOOPBACK_FOR_ANY.get(listener.laddr.ip, listener.laddr.ip)
            if ipaddress.ip_address(address).is_loopback:
                channel = socket.create_connection((address, port), _TIMEOUT_SECONDS)
                if listener in sockets("tcp"):  # so the port did not change hands in between
                    return channel
                channel.close()
    raise ConnectionError


def _unix_socket_of(process: psutil.Process, path: str) -> socket.socket:
    if sys.platform != "linux":
        raise RefusedError
    with socket.socket(socket.AF_UNIX) as channel:
        channel.settimeout(_TIMEOUT_SECONDS)
        channel.connect(path)
        credentials = channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
        if struct.unpack("3i", credentials)[0] != process.pid:
            raise ConnectionError
        return channel.dup()


def _encrypted(channel: socket.socket) -> socket.socket:
    """The certificate is not checked. It names the host and not its loopback, and the listener is already known."""
    import ssl  # some builds of Python lack it

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context.wrap_socket(channel)


def _owners(answer: dict[str, Any]) -> dict[int, Owner]:
    """The server may have another version of ipygpu, so only the fields that are known here are taken."""
    if answer["schema"] != SCHEMA:
        raise RefusedError
    return {
        int(kernel["pid"]): Owner(
            str(kernel["name"]),
            **{field: kernel[field] for field, kind in _FIELD_TYPES.items() if isinstance(kernel.get(field), kind)},
        )
        for kernel in answer["kernels"]
    }
