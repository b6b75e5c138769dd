"""What happens after each cell while the extension is loaded."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from IPython.core.error import UsageError

from ipygpu import session
from ipygpu.frameworks.base import history

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell


class ExtensionListener:
    """Records how far each framework has started, and adds the note under a GPU error."""

    def __init__(self, shell: InteractiveShell, wants_notes: Callable[[], bool]) -> None:
        self._shell = shell
        self._wants_notes = wants_notes
        history.observe_cuda(cell=None)

    def before_cell(self, info: ExecutionInfo) -> None:
        pass

    def after_cell(self, result: ExecutionResult | None) -> None:
        history.observe()
        history.observe_cuda(result.execution_count if result else None)
        error = result.error_in_exec if result else None
        if self._wants_notes() and isinstance(error, Exception) and not isinstance(error, UsageError):
            with suppress(KeyboardInterrupt):  # the user would rather not wait for the note
                self._show_note(error)
        if error is not None:
            from ipygpu.gpumem.oom import garbage

            garbage.watch_failed_cells()  # an interrupted cell's traceback can be the cause of the next failure

    def _show_note(self, error: Exception) -> None:
        from ipygpu.doctor import error_notes
        from ipygpu.gpumem.oom import note as out_of_memory

        if (loan := session.current().loan) and loan.explains(error):
            return  # the loan has its own hint, and moving an offloaded model by hand would be wrong
        memory_note = out_of_memory.explain(error, self._shell)
        if memory_note is None:
            page = error_notes.explain(error)
        elif memory_note.is_disguised:
            # Some frameworks keep a GPU full at all times, so a broken library is the better reason where there is one.
            page = error_notes.explain(error) or memory_note.page
        else:
            page = memory_note.page
        if page:
            from ipygpu.display import screen  # most errors get no note

            screen.current().show(page)
