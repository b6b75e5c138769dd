"""Measures cells with `meters`: one cell in `measurement`, and every cell in `tracker`, which fills the `ledger`."""
