"""What the frameworks that compile with XLA have in common."""

from __future__ import annotations

import re
from abc import abstractmethod
from dataclasses import dataclass

from ipygpu.facts import Build, Interpreter, Stage, Variables
from ipygpu.findings import Fix
from ipygpu.frameworks.base.check import Checker

HARMLESS_LOG_LINES = (
    r"Unable to register cu\w+ factory",
    "computation placer already registered",
    "NUMA node read from SysFS had negative",
    "before absl::InitializeLog",
)
TRIAL_VARIABLES = {"TF_CPP_MIN_LOG_LEVEL": "0"}  # the user may have silenced XLA's log
_DATA_DIR_FLAG = re.compile(r"""--xla_gpu_cuda_data_dir=("[^"]*"|'[^']*'|\S*)""")


@dataclass(frozen=True)
class XlaSearch:
    preferred: str | None
    roots: tuple[str, ...]
    skips_bad_ptxas: bool = True
    """Older releases take the first ptxas that they find, usable or not."""


class XlaChecker(Checker):
    """For a framework that needs ptxas and libdevice, from a CUDA toolkit, to compile for the GPU."""

    reads_toolkit_at: Stage

    @abstractmethod
    def xla_search(self, build: Build, interpreter: Interpreter, variables: Variables) -> XlaSearch:
        """Where it looks for the two files."""

    @abstractmethod
    def toolkit_variables(self, root: str, variables: Variables) -> Variables:
        """The variables to set, so that it takes the two files from the toolkit at `root`."""

    def trains_without_xla(self, build: Build) -> bool:
        return False


def data_dir(variables: Variables) -> str | None:
    """The toolkit that XLA_FLAGS names."""
    flags = _DATA_DIR_FLAG.findall(variables.get("XLA_FLAGS", ""))
    return flags[-1].strip("\"'") if flags else None


def flags_with_data_dir(root: str, variables: Variables) -> str:
    others = _DATA_DIR_FLAG.sub("", variables.get("XLA_FLAGS", "")).strip()
    value = f'"{root}"' if re.search(r"\s", root) else root
    return f"{others} --xla_gpu_cuda_data_dir={value}".strip()


def use_wsl(who: str) -> Fix:
    return Fix(f"{who} has no GPU build for native Windows. Run Jupyter inside WSL 2:", ("wsl --install",))
