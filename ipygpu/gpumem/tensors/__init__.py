"""Finds the live tensors: `roots` -> `references` -> `storage` and `ownership` -> `naming`, run by `tensor_scan`."""
