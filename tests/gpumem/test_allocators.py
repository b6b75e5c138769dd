"""What only an accelerator shows, with its figures staged."""

import sys
from contextlib import contextmanager
from types import ModuleType

import pytest

from ipygpu.frameworks.base.memory import Block
from ipygpu.gpumem import allocators
from ipygpu.gpumem.tensors.storage import group_storages
from ipygpu.gpumem.tracking.meters import UsageSampler
from tests.gpumem.staged import gib, pool


@pytest.mark.parametrize(("used", "emptied_on"), [([1], ["cuda:1"]), ([], [])])
def test_emptying_the_cache_makes_no_context_on_an_unused_gpu(monkeypatch, used, emptied_on):
    current, calls = ["cuda:0"], []

    @contextmanager
    def device(name):
        current.append(name)
        yield
        current.pop()

    def stats(index):
        figures = {"all": dict.fromkeys(("current", "peak", "allocated"), 512 if index in used else 0)}
        return {"allocated_bytes": figures, "reserved_bytes": figures}

    cuda = ModuleType("torch.cuda")
    vars(cuda).update(_initialized=True, device=device, device_count=lambda: 2, memory_stats_as_nested_dict=stats)
    cuda.empty_cache = lambda: calls.append(current[-1])
    monkeypatch.setitem(sys.modules, "torch.cuda", cuda)
    allocators.memory_of("torch").empty_cache()
    assert (calls, current) == (emptied_on, ["cuda:0"])


@pytest.mark.parametrize(("device", "sizes"), [("mps:0", [4096, 4096]), ("cuda:0", [4096 + 64])])
def test_handles_that_are_close_together_are_not_one_storage(device, sizes):
    blocks = {
        number: [Block(device, 4096, (4096,), "uint8", address, address)]
        for number, address in enumerate([1000, 1000, 1064])
    }
    assert [storage.size for storage in group_storages(blocks)] == sizes


def test_a_peak_counter_that_the_cell_reset_is_still_used(monkeypatch):
    pools = [pool("torch", 1, peak=10)]
    monkeypatch.setattr(allocators, "pools", lambda: list(pools))
    sampler = UsageSampler()
    sampler.begin()
    pools[0] = pool("torch", 1, peak=6)
    usage = sampler.finish()[0]
    sampler.close()
    assert (usage.peak, usage.peak_is_sampled) == (gib(6), True)
