"""Finds the live tensors: `roots` -> `references` -> `storage` and `ownership` -> `naming`, run by `tensor_scan`.

On a GPU, `branches` then sizes what is inside each holder, and `results` finds the graphs that variables keep.
"""
