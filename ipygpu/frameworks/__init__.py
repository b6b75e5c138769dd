"""The registry of frameworks. Each module or folder here, apart from `base`, is one, and defines `FRAMEWORK`."""

from __future__ import annotations

import functools
import importlib
import pkgutil
from typing import TYPE_CHECKING

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.framework import Framework

if TYPE_CHECKING:
    from ipygpu.frameworks.base.check import Checker


@functools.cache
def registered() -> dict[str, Framework]:
    """By name, in the order in which they are shown. It imports no framework."""
    modules = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]
    found: list[Framework] = [importlib.import_module(f"{__name__}.{module}").FRAMEWORK for module in modules]
    found.sort(key=lambda framework: (framework.rank, framework.name))
    return {framework.name: framework for framework in found}


def names() -> tuple[str, ...]:
    """The frameworks that use the GPU themselves, which are the choices of `--framework`."""
    return tuple(name for name, framework in registered().items() if not framework.is_front_end)


@functools.cache
def checkers() -> dict[str, Checker]:
    """By name, for the frameworks that can be checked."""
    return {name: checker for name, framework in registered().items() if (checker := framework.checker())}


def get(name: str) -> Framework:
    if name not in names():
        raise IpygpuError(f"Unknown framework {name!r}. Choose from {', '.join(names())}.")
    return registered()[name]


def title(name: str) -> str:
    """A saved capture or report may name a framework that this release does not know."""
    return registered()[name].title if name in registered() else name


def names_and_titles() -> set[str]:
    return {word for framework in registered().values() for word in (framework.name, framework.title)}


def of_package(package: str) -> Framework | None:
    """The framework that a top-level package belongs to, or is built on."""
    return next((found for found in registered().values() if package in (found.name, *found.packages)), None)
