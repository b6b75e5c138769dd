"""What the user asked for."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass

from ipygpu.errors import IpygpuError
from ipygpu.nvidia.readings import STALL_SECONDS

_DRIVER_SECONDS = 30  # without persistence mode, a machine with many GPUs is slow to start each of them
_LARGEST_GIB = 2**20


@dataclass(frozen=True)
class Request:
    count: int = 1
    min_free: int = 0
    """In bytes, for each GPU."""
    timeout: float | None = None
    """How long to wait for GPUs. None is not to wait, and it may be infinite."""

    @classmethod
    def checked(cls, count: int, min_free: float, wait: bool, timeout: float | None) -> Request:
        """`min_free` is in GiB here. Raises IpygpuError for a number that makes no sense."""
        if not (_is_number(count, numbers.Integral) and count >= 1):
            raise IpygpuError(f"The number of GPUs must be a whole number, and at least 1. It is {count!r}.")
        if not (_is_number(min_free, numbers.Real) and 0 <= min_free <= _LARGEST_GIB):
            raise IpygpuError(f"The free memory must be a number of GiB from 0 to {_LARGEST_GIB}. It is {min_free!r}.")
        if timeout is not None and not (_is_number(timeout, numbers.Real) and timeout >= 0):
            raise IpygpuError(f"The timeout must be a number of seconds, and at least 0. It is {timeout!r}.")
        if timeout is None and wait:
            timeout = math.inf
        return cls(int(count), math.ceil(min_free * 2**30), None if timeout is None else float(timeout))

    @property
    def driver_seconds(self) -> float:
        """How long the driver may take over one answer."""
        return _DRIVER_SECONDS if self.timeout is None else min(max(self.timeout, STALL_SECONDS), _DRIVER_SECONDS)


def _is_number(value: object, kind: type) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)
