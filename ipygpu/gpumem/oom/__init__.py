"""Explains an out-of-memory error: `errors` -> `incident` -> `causes` and `evidence`, run by `note`.

`note` and `errors` run after every failed cell, so they import little until an error matches.
"""
