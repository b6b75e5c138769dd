"""Each framework's `Profiler`, from the registry."""

from __future__ import annotations

from ipygpu import frameworks
from ipygpu.frameworks.base.profiler import Profiler


def _by_name(*, front_ends: bool) -> dict[str, Profiler]:
    return {
        name: profiler
        for name, framework in frameworks.registered().items()
        if framework.is_front_end == front_ends and (profiler := framework.profiler())
    }


def backends() -> dict[str, Profiler]:
    """The frameworks that have captures of their own."""
    return _by_name(front_ends=False)


def front_ends() -> dict[str, Profiler]:
    """The frameworks that only mark steps in another's capture."""
    return _by_name(front_ends=True)


def every() -> dict[str, Profiler]:
    return backends() | front_ends()


def get(framework: str | None) -> Profiler:
    """A saved capture may name no framework, or one that this release does not know. It gets the defaults."""
    return backends().get(framework or "", Profiler())


def of_any(framework: str | None) -> Profiler:
    """As `get`, for a front end too."""
    return every().get(framework or "", Profiler())
