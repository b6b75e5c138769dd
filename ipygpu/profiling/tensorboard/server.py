"""This process's one TensorBoard: a child that is told what to show through a pipe, and ends when it closes."""

from __future__ import annotations

import atexit
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from ipygpu import frameworks, session
from ipygpu.doctor.diagnosis import diagnose
from ipygpu.errors import IpygpuError

_ANSWER_SECONDS = 120
_SCRIPT = os.path.join(os.path.dirname(__file__), "host_tensorboard.py")


class TensorBoardServer:
    def __init__(self) -> None:
        if importlib.util.find_spec("google.protobuf.internal.builder") is None:
            raise IpygpuError(
                "XProf needs protobuf 3.20 or later, which TensorFlow before 2.12 forbids. "
                "Open this capture from another environment, with %gpuprofile PATH --tensorboard."
            )
        missing = [name for name in ("tensorboard", "xprof") if importlib.util.find_spec(name) is None]
        if missing:
            command = diagnose().install_command(missing)
            raise IpygpuError(
                f"To show TensorBoard, install {' and '.join(missing)}. "
                f"This command leaves your frameworks as they are:\n  {command}"
            )
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the child
        self.process = subprocess.Popen(
            [sys.executable, _SCRIPT, *frameworks.names()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            start_new_session=True,  # or interrupting the kernel would end it
        )
        atexit.register(self.close)

    def ask(self, request: dict[str, Any]) -> dict[str, Any]:
        assert self.process.stdin
        assert self.process.stdout
        deadline = threading.Timer(_ANSWER_SECONDS, self.process.kill)
        deadline.daemon = True
        deadline.start()
        try:
            with suppress(OSError):
                print(json.dumps(request), file=self.process.stdin, flush=True)
            # An interrupt leaves the answer to an earlier request in the pipe.
            while line := self.process.stdout.readline():
                answer: dict[str, Any] = json.loads(line)
                if answer["id"] == request["id"]:
                    return answer
        finally:
            deadline.cancel()
        self.process.wait()
        self._log.seek(0)
        last = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise IpygpuError(f"TensorBoard did not start: {last or 'it gave no answer'}. %gpucheck may say why.")

    def close(self) -> None:
        atexit.unregister(self.close)
        for stream in (self.process.stdin, self.process.stdout, self._log):
            if stream:
                with suppress(OSError):
                    stream.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)


def offer(capture: Path, seconds: float | None, *, has_steps: bool) -> tuple[int, str]:
    """(port, ticket). The ticket admits one browser within `seconds` or, with None, whoever has it."""
    request = {"id": os.urandom(8).hex(), "capture": str(capture), "seconds": seconds, "has_steps": has_steps}
    answer = _running_server().ask(request)
    if "error" in answer:
        raise IpygpuError(f"TensorBoard can't show {capture}: {answer['error']}")
    return answer["port"], answer["ticket"]


def _running_server() -> TensorBoardServer:
    current = session.current()
    if current.tensorboard and current.tensorboard.process.poll() is not None:
        current.tensorboard.close()
        current.tensorboard = None
    if current.tensorboard is None:
        importlib.invalidate_caches()  # the user may just have installed it
        current.tensorboard = TensorBoardServer()
    return current.tensorboard
