"""The errors that CUPTI returned, read from a log. After any failure, Kineto also names one that it may not have."""

from __future__ import annotations

import re

# Kineto and XLA say "failed with error NAME". XLA also says "cuptiSubscribe: error 35: NAME".
_RETURNED = r"(?:(?m:^)|with error |: )"
# XLA writes this into a capture, and only after error 35.
_NEEDS_ROOT = r"Insufficient privilege to run libcupti"
_KNOWN = r"CUPTI_ERROR_(?:INSUFFICIENT_PRIVILEGES|MULTIPLE_SUBSCRIBERS|VIRTUALIZED)\w*"

REFUSAL = rf"{_RETURNED}({_KNOWN})|({_NEEDS_ROOT})"
# XLA has only a number when CUPTI can't be asked for the name.
_ANY = rf"{_RETURNED}(CUPTI_ERROR_\w+(?: \(\d+\))?)|\bcupti\w+: (error \d+)\b(?!: CUPTI_ERROR_)"


def refusal(log: str) -> str | None:
    """The first error that names its own cause."""
    return _first(REFUSAL, log)


def first(log: str) -> str | None:
    """Later errors follow from the first."""
    return _first(_ANY, log)


def _first(pattern: str, log: str) -> str | None:
    match = re.search(pattern, log)
    return (match[1] or match[2]) if match else None
