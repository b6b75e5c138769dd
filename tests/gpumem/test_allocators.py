"""What only an accelerator other than CUDA shows. PyTorch's CUDA allocator is in test_torch_accounts.py."""

import pytest

from ipygpu.frameworks.base.memory import Block
from ipygpu.gpumem.tensors.storage import group_storages


@pytest.mark.parametrize(("device", "sizes"), [("mps:0", [4096, 4096]), ("cuda:0", [4096 + 64])])
def test_handles_that_are_close_together_are_not_one_storage(device, sizes):
    blocks = {
        number: [Block(device, 4096, (4096,), "uint8", address, address)]
        for number, address in enumerate([1000, 1000, 1064])
    }
    assert [storage.size for storage in group_storages(blocks)] == sizes
