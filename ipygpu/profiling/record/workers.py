"""Timing the lines that run in a loader's worker processes. Each worker appends its samples to a file."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ipygpu.frameworks.base.profiler import Activity
from ipygpu.profiling.record import stacks
from ipygpu.profiling.record.pace import Pace
from ipygpu.profiling.record.stacks import Key
from ipygpu.system import cpus
from ipygpu.system.files import list_folder, read_text

_NOWHERE: Key = (Activity.INPUT, (), True)


class WorkerSample(NamedTuple):
    start: int
    end: int
    key: Key
    runnable: int | None


@dataclass(frozen=True)
class WorkerStart:
    """Called in a new worker. It can be pickled, for workers that are not forked."""

    folder: str
    since: int
    then: Callable[[int], None] | None

    def __call__(self, worker: int) -> None:
        if os.path.isdir(self.folder):
            arguments = threading.get_ident(), cpus.Schedule()
            threading.Thread(target=self._run, args=arguments, name="ipygpu-lines", daemon=True).start()
        if self.then:
            self.then(worker)

    def _run(self, target: int, schedule: cpus.Schedule) -> None:
        """It ends when the folder is removed, since a persistent worker outlives the cell."""
        reader, pace = stacks.StackReader(), Pace(self.since, sparseness=2)
        path = os.path.join(self.folder, str(os.getpid()))
        was_runnable = schedule.runnable_ns()
        with suppress(OSError):
            _append(path, WorkerSample(pace.start, pace.start, _NOWHERE, None))  # to show that it was followed
            while os.path.isdir(self.folder):
                samples = [
                    (start, end, reader.read_loading(snapshot.stack(target)))
                    for snapshot, start, end in pace.next_samples()
                ]
                for start, end, key in samples:
                    runnable = schedule.runnable_ns()
                    if key:
                        used = runnable - was_runnable if runnable and was_runnable else None
                        _append(path, WorkerSample(start, end, key, used))
                    was_runnable = runnable
        schedule.close()


def _append(path: str, sample: WorkerSample) -> None:
    """A worker ends without warning, so nothing can wait in a buffer."""
    with open(path, "a", encoding="ascii") as file:
        file.write(json.dumps([sample.start, sample.end, sample.key[1], sample.runnable]) + "\n")


def read(folder: str) -> Iterator[tuple[int, WorkerSample]]:
    """Each sample, with its worker's process id."""
    for name in list_folder(folder):
        for line in read_text(folder, name).splitlines():
            with suppress(ValueError):  # the last line may be cut short
                start, end, places, runnable = json.loads(line)
                yield int(name), WorkerSample(start, end, (Activity.INPUT, tuple(map(tuple, places)), True), runnable)
