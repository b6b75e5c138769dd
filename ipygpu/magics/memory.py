"""`%gpumem` and `%%gpumem`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from IPython.core.error import UsageError
from IPython.core.magic import line_cell_magic, magics_class

from ipygpu.gpumem import DEFAULT_BUDGET
from ipygpu.magics.arguments import parse, takes
from ipygpu.magics.common import Feature

if TYPE_CHECKING:
    from ipygpu.display.screen import Notebook, Terminal
    from ipygpu.flags import Flags
    from ipygpu.gpumem.offloading.result import Transfer
    from ipygpu.gpumem.report.result import MemoryReport
    from ipygpu.gpumem.snapshots.result import Snapshot
    from ipygpu.gpumem.tracking.cell_usage import CellUsage
    from ipygpu.gpumem.tracking.ledger import MemoryLedger

    Result = MemoryReport | MemoryLedger | CellUsage | Snapshot | Transfer

_FLAGS: Flags = {
    "path": {"metavar": "PATH", "nargs": "?", "help": "a PyTorch memory snapshot to explain"},
    "--free": {
        "action": "store_true",
        "help": "release tracebacks, cached outputs that hold tensors, and the allocator's cache",
    },
    "--offload": {"action": "store_true", "help": "move PyTorch's tensors to RAM, and give their GPU memory back"},
    "--restore": {"action": "store_true", "help": "return the offloaded tensors to the GPU"},
    "--track": {
        "action": argparse.BooleanOptionalAction,
        "help": "record the memory of every cell, or show the record so far; --no-track ends it",
    },
    "--budget": {
        "type": float,
        "default": DEFAULT_BUDGET,
        "metavar": "SECONDS",
        "help": "how long to search for tensors (default: 1)",
    },
    "--json": {"action": "store_true", "help": "print JSON"},
}


@magics_class
class MemoryMagics(Feature):
    @takes(_FLAGS)
    @line_cell_magic
    def gpumem(self, line: str, cell: str | None = None) -> object:
        """Say what holds each GPU's memory, and which variables hold the tensors.

        As `%%gpumem`, run the cell and say what filled the GPU at its peak. With a PATH, say that of a PyTorch
        memory snapshot. It starts no framework, runs none of your code and resets no counter. `--free` never
        deletes a variable.
        """
        __tracebackhide__ = True
        options = parse(MemoryMagics.gpumem, line)
        actions = _actions(options)
        if cell is not None:
            if actions:
                raise UsageError(f"{actions[0]} works only with %gpumem, not with %%gpumem. The cell was not run.")
            return self._measure(cell, options)
        if len(actions) > 1:
            raise UsageError(f"Use either {actions[0]} or {actions[1]}, not both.")
        if options.track is not None:
            self._track(options)
            return None
        with self.screen() as screen:
            _present(_result(options), options, screen)
        return None

    def _track(self, options: argparse.Namespace) -> None:
        from ipygpu.gpumem.tracking import tracker

        ledger = tracker.start(self.shell) if options.track else tracker.stop()
        if ledger is None:
            raise UsageError("Tracking is not on. Start it with %gpumem --track.")
        with self.screen() as screen:
            _present(ledger, options, screen)
        if ledger.cells and not options.json and hasattr(self.shell, "kernel"):
            from IPython.display import display

            display(ledger.figure())

    def _measure(self, cell: str, options: argparse.Namespace) -> object:
        __tracebackhide__ = True
        from ipygpu.gpumem.tracking.measurement import Measurement, is_set_up

        body = self.compile_body(cell, first=is_set_up)
        with self.screen() as screen:
            measurement = Measurement(self.shell, options.budget, body.file)
        try:
            measurement.record()
            body.run_first()
            measurement.record()
            value = body()
        except BaseException as error:  # the peak matters most when the cell ran out
            _present(measurement.finish(error=error), options, screen)
            raise
        _present(measurement.finish(value), options, screen)
        return value


def _actions(options: argparse.Namespace) -> list[str]:
    """The options that were given, among those that exclude each other."""
    given = {
        "PATH": options.path is not None,
        "--free": options.free,
        "--offload": options.offload,
        "--restore": options.restore,
        "--track": options.track is not None,
    }
    return [name for name, is_given in given.items() if is_given]


def _result(options: argparse.Namespace) -> Result:
    if options.path is not None:
        from ipygpu.gpumem import snapshots

        return snapshots.load(options.path)
    if options.offload or options.restore:
        from ipygpu.gpumem import offloading

        return offloading.offload() if options.offload else offloading.restore()
    from ipygpu.gpumem.report import memory_report

    return memory_report(options.budget, free=options.free)


def _present(result: Result, options: argparse.Namespace, screen: Notebook | Terminal) -> None:
    if options.json:
        import json

        print(json.dumps(result.to_dict(), indent=2))
    else:
        screen.show(result._page())
