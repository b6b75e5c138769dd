"""Explains an out-of-memory error: `errors` -> `incident` -> `causes` and `evidence`, run by `note`.

An incident joins the error with the state of the memory, the running calls (`stack`) and what Python has collected
since (`garbage`). `causes` chooses among its own rules and those of `leaks`, `leftovers` and `too_large`. Those read
the user's source through `growth` and `liveness`. `estimate` splits the peak where nothing recorded it.

`note`, `errors` and `garbage` run after every failed cell, so they import little until an error matches.
"""
