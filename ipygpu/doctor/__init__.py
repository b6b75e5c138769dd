"""Why a Python process can or can't use the GPU: gather facts, judge them, report, repair."""

DEFAULT_TIMEOUT = 30.0
