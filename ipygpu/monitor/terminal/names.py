"""Which notebook each process on a GPU belongs to: as its server says, or else as the process itself shows."""

from __future__ import annotations

import math
import os
import time
from collections import Counter
from collections.abc import Iterator
from concurrent import futures
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import psutil

from ipygpu.monitor.samples import Owner, Sample
from ipygpu.system.processes import is_kernels_child
from ipygpu.system.tasks import spawn

_ANSWER_LIFETIME = 4.0
_RETRY_SECONDS = 5.0


class _Origin(NamedTuple):
    """What a process, and those that it descends from, say about Jupyter."""

    kernel_pid: int | None = None
    notebook: str | None = None
    server_files: tuple[tuple[int, str], ...] = ()


class _Enquiry:
    """The questions to one server. Each is asked on a thread of its own, since the server may never answer."""

    def __init__(self, pid: int, path: str) -> None:
        from ipygpu.monitor.terminal import servers  # most machines never need `http.client`, which is slow to import

        self._server = servers.Server(pid, path)
        self._refusal = servers.RefusedError
        self._next_question = 0.0
        self._has_failed = False
        self._answer: tuple[float, dict[int, Owner]] = -math.inf, {}

    def ask(self) -> futures.Future[None] | None:
        """The question, if one was asked that is worth waiting for."""
        if time.monotonic() < self._next_question:
            return None
        self._next_question = math.inf
        is_hopeful = not self._has_failed
        question = spawn(self._ask)
        return question if is_hopeful else None

    def owners(self) -> dict[int, Owner]:
        """An old answer is dropped, or a kernel that has since begun a cell would go on looking idle."""
        moment, owners = self._answer
        return owners if time.monotonic() - moment < _ANSWER_LIFETIME else {}

    def _ask(self) -> None:
        try:
            owners = self._server.kernels()
        except self._refusal:
            return
        except Exception:  # noqa: BLE001 - the names that the processes show will do
            self._has_failed, self._next_question = True, time.monotonic() + _RETRY_SECONDS
        else:
            self._answer = time.monotonic(), owners
            self._has_failed, self._next_question = False, 0


class Names:
    """One thread calls `update`. Any thread may call `owners`, which never waits."""

    def __init__(self) -> None:
        self._origins: dict[tuple[int, ...], _Origin] = {}
        self._enquiries: dict[tuple[int, str], _Enquiry] = {}

    def has_strangers(self, sample: Sample) -> bool:
        """Whether it has a process that the last update did not."""
        return not _lineages(sample) <= self._origins.keys()

    def update(self, sample: Sample, patience: float) -> None:
        """Ask the servers of the sample's processes, and wait for at most `patience` seconds."""
        self._origins = {lineage: self._origins.get(lineage) or _origin(lineage) for lineage in _lineages(sample)}
        files = {file for origin in self._origins.values() for file in origin.server_files}
        self._enquiries = {file: self._enquiries.get(file) or _Enquiry(*file) for file in files}
        futures.wait([question for enquiry in self._enquiries.values() if (question := enquiry.ask())], patience)

    def owners(self) -> dict[int, Owner]:
        """By the PID of each kernel that has a process on a GPU."""
        served = {pid: owner for enquiry in self._enquiries.values() for pid, owner in enquiry.owners().items()}
        owners = {}
        for lineage, origin in self._origins.items():
            if pid := next((pid for pid in lineage if pid in served), None):
                owners[pid] = served[pid]
            elif origin.kernel_pid:
                owners[origin.kernel_pid] = Owner(f"{origin.notebook} ({origin.kernel_pid})")
        # Each server tells its own notebooks apart, but two servers can have one name.
        uses = Counter(owner.name for owner in owners.values())
        return {
            pid: owner if uses[owner.name] == 1 else replace(owner, name=f"{owner.name} ({pid})")
            for pid, owner in owners.items()
        }


def _lineages(sample: Sample) -> set[tuple[int, ...]]:
    """Another user's process has none."""
    return {identity.lineage for identity in sample.identities.values() if identity and identity.lineage}


def _origin(lineage: tuple[int, ...]) -> _Origin:
    """A kernel's children inherit its variables, so the kernel is the outermost process that has them."""
    sessions: dict[int, str] = {}
    arguments: list[str] = []
    children: set[int] = set()
    for pid in dict.fromkeys(lineage):
        with suppress(psutil.Error, OSError, ValueError):  # it may have ended, or be another user's
            process = psutil.Process(pid)
            variables = process.environ()
            if variables.get("JPY_SESSION_NAME") or "JPY_PARENT_PID" in variables:
                sessions[pid] = variables.get("JPY_SESSION_NAME", "")
                arguments += process.cmdline()
                if is_kernels_child(process, variables):
                    children.add(pid)
    if not sessions:
        return _Origin()
    nearest = next(filter(None, sessions.values()), None)
    kernel_pid = next((pid for pid in reversed(sessions) if sessions[pid] == nearest), None)
    if kernel_pid in children:  # it has outlived its kernel
        kernel_pid = None
    return _Origin(kernel_pid, os.path.basename(nearest or ""), _server_files(lineage[1:], arguments))


def _server_files(ancestors: tuple[int, ...], kernel_arguments: list[str]) -> tuple[tuple[int, str], ...]:
    """A kernel's connection file shows where its server's runtime folder is, even if this shell has another."""
    for folder in _runtime_folders(kernel_arguments):
        paths = {pid: os.path.join(folder, f"jpserver-{pid}.json") for pid in ancestors}
        if found := tuple((pid, path) for pid, path in paths.items() if os.path.isfile(path)):
            return found
    return ()


def _runtime_folders(kernel_arguments: list[str]) -> Iterator[str]:
    connection_files = [path for path in kernel_arguments if os.path.basename(path).startswith("kernel-")]
    yield from filter(os.path.isabs, map(os.path.dirname, connection_files))
    from jupyter_core.paths import jupyter_runtime_dir  # last, because it is slow to import

    yield jupyter_runtime_dir()
