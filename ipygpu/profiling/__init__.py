"""Why a cell is slow.

`record` runs a framework's profiler, `traces` reads its file into one model, `analysis` says where the time went,
`advisors` turn that into findings, and `views` show it. `result.Profile` is what the user holds.
"""

DEFAULT_STEPS = 20
DEFAULT_SECONDS = 5.0
DEFAULT_MEMORY = 300
"""In megabytes."""
DEFAULT_LOGDIR = "gpu-profiles"
