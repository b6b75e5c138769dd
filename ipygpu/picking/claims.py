"""Tells other pickers which GPUs were just chosen, since a job takes a while to show in the driver's readings.

A claim is an empty file in the temporary folder. Its name says everything, and its age ends it. So no file of another
user is ever opened, and there is no lock that a killed process could leave behind. The files are not in a folder of
their own, because whoever made that folder first could shut the others out.
"""

from __future__ import annotations

import hashlib
import multiprocessing
import os
import re
import secrets
import socket
import stat
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

import psutil

from ipygpu import session

LIFETIME_SECONDS = 60
# Other releases read these names too, so a different form needs another number after `claim`.
_NAME = re.compile(r"ipygpu-claim1-(?P<gpu>[0-9a-f]{16})-(?P<mib>[0-9]{1,12})-(?P<owner>[0-9a-f]{16})-[0-9a-f]{8}")


@dataclass(frozen=True)
class Claim:
    gpu: str
    memory: int
    """The free bytes that its picker asked for, or 0 if it did not say."""

    def is_on(self, uuid: str) -> bool:
        return self.gpu == _digest(uuid)


class Claims:
    """One pick's view of the claims. A folder that can't be used sets `problem`, and raises nothing."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._owner = _digest(_owner())
        self._placed: list[str] = []
        self._earlier: set[str] = set()

    def of_others(self) -> list[Claim]:
        """It also removes the files that have expired, where this user may."""
        claims = []
        for path, name, age in self._files():
            if age >= LIFETIME_SECONDS:
                _remove([path])
            elif name["owner"] == self._owner:
                self._earlier.add(path)
            elif age > -LIFETIME_SECONDS:  # one that is dated in the future would never end
                claims.append(Claim(name["gpu"], int(name["mib"]) * 2**20))
        return claims

    def place(self, uuids: Iterable[str], memory: int) -> None:
        try:
            for uuid in uuids:
                name = f"ipygpu-claim1-{_digest(uuid)}-{-(-memory // 2**20)}-{self._owner}-{secrets.token_hex(4)}"
                path = os.path.join(tempfile.gettempdir(), name)
                self._placed.append(path)
                os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except OSError as error:
            self.problem = error.strerror or str(error)

    def withdraw(self) -> None:
        _remove(self._placed)
        self._placed = []

    def drop_earlier(self) -> None:
        """Give up what this process claimed in its earlier picks."""
        _remove(self._earlier - set(self._placed))

    def _files(self) -> list[tuple[str, re.Match[str], float]]:
        files = []
        try:
            folder = tempfile.gettempdir()
            for name in filter(None, map(_NAME.fullmatch, os.listdir(folder))):
                path = os.path.join(folder, name[0])
                with suppress(OSError):  # it has just been withdrawn
                    status = os.lstat(path)
                    if stat.S_ISREG(status.st_mode):
                        files.append((path, name, time.time() - status.st_mtime))
        except OSError as error:
            self.problem = error.strerror or str(error)
        return files


def _owner() -> str:
    """A kernel keeps its connection file when it restarts, so it is not turned away by its own claim."""
    shell = session.current().shell
    connection_file = shell.config.get("IPKernelApp", {}).get("connection_file") if shell else None
    if isinstance(connection_file, str) and connection_file and multiprocessing.parent_process() is None:
        return f"{socket.gethostname()} {connection_file}"
    return f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time()}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _remove(paths: Iterable[str]) -> None:
    for path in paths:
        with suppress(OSError):
            os.unlink(path)
