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
    from ipygpu.gpumem.report.result import MemoryReport
    from ipygpu.gpumem.tracking.cell_usage import CellUsage
    from ipygpu.gpumem.tracking.ledger import MemoryLedger

_FLAGS: Flags = {
    "--free": {
        "action": "store_true",
        "help": "release tracebacks, cached outputs that hold tensors, and the allocator's cache",
    },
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

        As `%%gpumem`, run the cell and give its change and its peak. It starts no framework, runs none of
        your code and resets no counter. `--free` never deletes a variable.
        """
        __tracebackhide__ = True
        options = parse(MemoryMagics.gpumem, line)
        if cell is not None:
            return self._measure(cell, options)
        if options.track is None:
            self._report(options)
        elif options.free:
            raise UsageError("Use either --free or --track, not both.")
        else:
            self._track(options)
        return None

    def _report(self, options: argparse.Namespace) -> None:
        with self.screen() as screen:
            from ipygpu.gpumem.report import memory_report

            _present(memory_report(options.budget, free=options.free), options, screen)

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
        from ipygpu.gpumem.tracking.cell_usage import Measurement

        if options.free or options.track is not None:
            raise UsageError("--free and --track work only with %gpumem, not with %%gpumem. The cell was not run.")
        run = self.compile_body(cell)
        with self.screen() as screen:
            measurement = Measurement(self.shell, options.budget)
        try:
            return run()
        finally:  # the peak matters most when the cell ran out
            _present(measurement.finish(), options, screen)


def _present(
    result: MemoryReport | MemoryLedger | CellUsage, options: argparse.Namespace, screen: Notebook | Terminal
) -> None:
    if options.json:
        import json

        print(json.dumps(result.to_dict(), indent=2))
    else:
        screen.show(result._page())
