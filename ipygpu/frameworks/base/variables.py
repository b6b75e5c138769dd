"""The environment variables that bear on the GPU. Each framework's checker adds its own to these."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from contextlib import suppress

from ipygpu import frameworks

LOADER_VARIABLES = ("LD_LIBRARY_PATH", "LD_PRELOAD")
TOOLKIT_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDA_ROOT", "CUDA_DIR")
DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")
NO_DEVICES = ("", "-1", "NoDevFiles", "none", "None")  # values of CUDA_VISIBLE_DEVICES that mean to hide them all
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_OTHER_VARIABLES = (
    "PATH",
    "PYTHONPATH",
    "PYTHONNOUSERSITE",
    "CONDA_PREFIX",
    "VIRTUAL_ENV",
    "LOADEDMODULES",
    "NVIDIA_VISIBLE_DEVICES",
    "NVIDIA_DRIVER_CAPABILITIES",
)


@functools.cache
def gpu_variables() -> tuple[str, ...]:
    own = (name for checker in frameworks.checkers().values() for name in (*checker.read_once, *checker.variables))
    return tuple(dict.fromkeys((*LOADER_VARIABLES, *TOOLKIT_VARIABLES, *DEVICE_VARIABLES, *own)))


def thread_variables() -> tuple[str, ...]:
    own = (name for checker in frameworks.checkers().values() for name in checker.thread_variables)
    return (*_THREAD_VARIABLES, *own)


def allowed_variables() -> tuple[str, ...]:
    """Environments hold secrets, so no other variable's value is ever shown or stored."""
    return (*gpu_variables(), *thread_variables(), *_OTHER_VARIABLES)


def with_loader_variables(env: Mapping[str, str], source: Mapping[str, str]) -> dict[str, str]:
    """`env`, but with the loader's variables as they are in `source`. The loader reads them only at start-up."""
    others = {name: value for name, value in env.items() if name not in LOADER_VARIABLES}
    return others | {name: source[name] for name in LOADER_VARIABLES if name in source}


def variables_in_effect() -> dict[str, str]:
    """For a child that must see what this process sees. The loader read its own when this process started."""
    import psutil

    at_start = dict(os.environ)
    with suppress(psutil.Error, OSError):
        at_start = psutil.Process().environ() or at_start
    return with_loader_variables(os.environ, at_start)
