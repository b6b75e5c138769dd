"""What is offloaded, and the line that says so in each cell."""

from __future__ import annotations

import re
from collections import Counter
from typing import TYPE_CHECKING

from ipygpu import frameworks, session
from ipygpu.display import screen
from ipygpu.display.page import Mark, Page
from ipygpu.display.words import size
from ipygpu.system.exceptions import text_of

if TYPE_CHECKING:
    from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult

_OWN_COMMAND = re.compile(r"(?m)^ *(%gpumem\b.*--(offload|restore)|(\w+ = )?ipygpu\.(offload|restore)\(\))")
_ABOUT_DEVICES = re.compile(r"cpu|cuda|device|gpu", re.IGNORECASE)


def command(action: str) -> str:
    """As the user would type it here. A script has no magics."""
    return f"%gpumem --{action}" if session.current().shell else f"ipygpu.{action}()"


class Loan:
    """It is the session's for as long as anything is offloaded."""

    def __init__(self) -> None:
        made = {name: framework.offloader() for name, framework in frameworks.registered().items()}
        self.offloaders = {name: offloader for name, offloader in made.items() if offloader}

    def offloaded(self) -> Counter[str]:
        """Bytes, by the GPU that they came from."""
        return sum((Counter(offloader.offloaded()) for offloader in self.offloaders.values()), Counter())

    def explains(self, error: BaseException) -> bool:
        """Whether the error may be the result of a tensor being in RAM, and does not say so itself."""
        if not isinstance(error, RuntimeError | TypeError | ValueError | AssertionError):
            return False
        text = text_of(error)
        return bool(_ABOUT_DEVICES.search(text)) and "--restore" not in text and "out of memory" not in text

    def open(self) -> None:
        if session.current().loan is None:
            session.current().loan = self
            session.current().add_listener(self)

    def settle(self) -> int:
        """Gives the bytes that are offloaded. With none, as after `%reset`, the loan is over."""
        total = self.offloaded().total()
        if not total and session.current().loan is self:
            session.current().loan = None
            session.current().remove_listener(self)
            for offloader in self.offloaders.values():
                offloader.close()
        return total

    def before_cell(self, info: ExecutionInfo) -> None:
        # Before, because a training cell would otherwise run on the CPU for hours with no word of why.
        if (total := self.settle()) and not _OWN_COMMAND.search(info.raw_cell or ""):
            _say(
                Mark("info", f"ipygpu: {size(total)} of tensors are offloaded to RAM. %gpumem --restore returns them.")
            )

    def after_cell(self, result: ExecutionResult | None) -> None:
        error = result.error_in_exec if result else None
        if error is not None and self.explains(error) and self.settle():
            text = "ipygpu: offloaded tensors are on the CPU, which may be the cause of this error."
            _say(Mark("warning", f"{text} Run %gpumem --restore, and then this cell again."))


def _say(mark: Mark) -> None:
    screen.current().show(Page(mark))
