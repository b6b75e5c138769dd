"""Measures cells with `meters`: one cell in `cell_usage`, and every cell in `tracker`, which fills the `ledger`."""
