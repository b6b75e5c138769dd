"""The note under an out-of-memory error."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipygpu.doctor import error_notes
from ipygpu.gpumem import DEFAULT_BUDGET, failed_cells, messages
from ipygpu.system import exceptions

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from ipygpu.display.page import Page

_PACKAGES = {"tensorflow": "tensorflow", "torch": "torch", "jax": "jax", "jaxlib": "jax"}


def explain(error: BaseException, shell: InteractiveShell) -> Page | None:
    packages = (str(type(link).__module__).partition(".")[0] for link in exceptions.chain(error))
    failure = messages.read(exceptions.text_of(error), next(filter(None, map(_PACKAGES.get, packages)), None))
    if failure is None:
        return None
    earlier = list(failed_cells)  # the imports could set off a collection, which would destroy the evidence
    from ipygpu.display.page import Mark, Page
    from ipygpu.gpumem import causes, scene

    finding = causes.diagnose(failure, scene.gather(shell, DEFAULT_BUDGET))
    earlier.clear()
    if finding is None:
        return None
    # TensorFlow and JAX keep a GPU full at all times, so a broken library is the better reason where there is one.
    if failure.disguise and (fault := error_notes.explain(error)):
        return fault
    return Page(Mark("info", "ipygpu: why memory ran out. %gpumem has the whole account."), findings=(finding,))
