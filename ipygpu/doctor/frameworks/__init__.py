"""What ipygpu knows about each framework. A new framework is a new file that fits `Framework`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from ipygpu.facts import Build, Interpreter, Package, Progress, Request, Stage, Variables
from ipygpu.frameworks.base.builds import XlaSearch
from ipygpu.frameworks.jax import check as jax
from ipygpu.frameworks.tensorflow import check as tensorflow
from ipygpu.frameworks.torch import check as torch


class Framework(Protocol):
    TITLE: str
    CONDA_PACKAGE: str
    OPENS_DRIVER_AT: Stage

    def read_build(self, location: str, packages: Sequence[Package], system: str) -> Build:
        """Read the installed files, without importing them."""

    def load_plan(self, build: Build, interpreter: Interpreter, system: str) -> list[Request]:
        """The libraries that a CUDA build opens, in its own order."""

    def xla_search(self, build: Build, interpreter: Interpreter, variables: Variables) -> XlaSearch | None:
        """Where it looks for ptxas and libdevice, if it needs them."""

    def progress(self) -> Progress:
        """How far it has got in this process. It must not make the framework start anything."""

    def cuda_requirement(self, build: Build | None, driver_major: int | None) -> str:
        """What to ask pip for to get this version with CUDA."""


FRAMEWORKS: dict[str, Framework] = {"tensorflow": tensorflow, "torch": torch, "jax": jax}
