"""What holds memory inside this kernel.

`tensors/` finds the tensors and names them, and `allocators` reads the frameworks' own figures. `state` joins both
with the driver's readings. `report/` shows that state, `oom/` explains an out-of-memory error with it, and
`tracking/` measures cells.
"""

DEFAULT_BUDGET = 1.0
"""Seconds for the search for tensors."""
SCHEMA = 1
"""The version of the JSON."""
