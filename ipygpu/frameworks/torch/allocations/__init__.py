"""The history of PyTorch's CUDA allocator.

`recording` takes one, with `layers` naming the layer that is running. `snapshots` reads it, or a saved one, with
`stacks` telling what made each allocation, `frees` what ended it, and `rounding` what the allocator added to it.
`saved` checks a snapshot that came from a file.
"""

from __future__ import annotations

from collections.abc import Mapping

from ipygpu.frameworks.base.allocations import Allocations, History, Recording, Remedy
from ipygpu.frameworks.torch.allocations import recording, snapshots

_REMEDIES: dict[Remedy, str] = {
    "accumulation": (
        "Halve the batch, call (loss / 2).backward() on each batch, and step the optimizer after every second one. "
        "For a Trainer, halve per_device_train_batch_size and double gradient_accumulation_steps."
    ),
    "checkpointing": (
        "Call each repeated block as torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False). For a "
        "Transformers model, call model.gradient_checkpointing_enable(). Each block then runs twice in a step."
    ),
    "fused attention": (
        "Compute attention with torch.nn.functional.scaled_dot_product_attention. Load a Transformers model with "
        'attn_implementation="sdpa", and call nn.MultiheadAttention with need_weights=False.'
    ),
    "optimizer": (
        "Use torch.optim.Adafactor, or torch.optim.SGD without momentum, which keep almost no state. "
        "Delete the old optimizer, and tune the learning rate again."
    ),
    "precision": (
        "Call model.to(torch.bfloat16), and convert its floating-point inputs too. On a GPU before Ampere, use "
        "torch.float16. Then check the model's accuracy."
    ),
}


class TorchAllocations(Allocations):
    def record(self) -> Recording | None:
        return recording.start()

    def read_snapshot(self, snapshot: object) -> list[History] | None:
        if not snapshots.is_snapshot(snapshot):
            return None
        try:
            return snapshots.read(snapshot)
        except (AttributeError, LookupError, TypeError) as error:
            raise ValueError(repr(error)) from error

    def remedies(self) -> Mapping[Remedy, str]:
        return _REMEDIES
