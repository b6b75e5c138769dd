"""The registry of frameworks. Each module or folder here, apart from two, is one, and defines `FRAMEWORK`.

`base` has what they share. Each module in `libraries` describes a lesser library, and defines `LIBRARY`.
"""

from __future__ import annotations

import functools
import importlib
import os
import pkgutil
from typing import TYPE_CHECKING

from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.framework import Framework

if TYPE_CHECKING:
    from ipygpu.frameworks.base.check import Checker
    from ipygpu.frameworks.base.library import Library


@functools.cache
def registered() -> dict[str, Framework]:
    """By name, in the order in which they are shown. It imports no framework."""
    modules = [module.name for module in pkgutil.iter_modules(__path__) if module.name not in ("base", "libraries")]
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


@functools.cache
def library_modules() -> tuple[str, ...]:
    """The top-level modules of the libraries that are described. It imports no description."""
    folder = os.path.join(os.path.dirname(__file__), "libraries")
    return tuple(module.name for module in pkgutil.iter_modules([folder]) if not module.ispkg)


@functools.cache
def described() -> dict[str, Library]:
    """The lesser libraries that have a description, by name."""
    found = (importlib.import_module(f"{__name__}.libraries.{module}").LIBRARY for module in library_modules())
    return {library.name: library for library in found}


def checker_of(name: str) -> Checker:
    """For a framework or for any library. One that has no description gets the plain one."""
    from ipygpu.frameworks.base.library import Library

    return checkers().get(name) or described().get(name) or Library(name)


def get(name: str) -> Framework:
    if name not in names():
        raise IpygpuError(f"Unknown framework {name!r}. Choose from {', '.join(names())}.")
    return registered()[name]


def title(name: str) -> str:
    """A saved capture or report may name a framework that this release does not know."""
    known = registered().get(name) or described().get(name)
    return known.title if known else name


def names_and_titles() -> set[str]:
    return {word for framework in registered().values() for word in (framework.name, framework.title)}


def of_package(package: str) -> Framework | None:
    """The framework that a top-level package belongs to, or is built on."""
    return next((found for found in registered().values() if package in (found.name, *found.packages)), None)
