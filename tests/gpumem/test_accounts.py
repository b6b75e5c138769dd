"""Accounts on staged figures, for what has no real judge here. PyTorch's are in test_torch_accounts.py."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ipygpu.frameworks.base.memory import Setting
from ipygpu.gpumem import freeing
from ipygpu.gpumem.report.result import MemoryReport
from ipygpu.nvidia.nvml import Client, Gpu
from tests.gpumem.staged import GROWTH, NO_PREALLOCATION, NOTEBOOK, OURS, STRANGER, gib, gpu, holder, pool, state
from tests.support.properties import untimed


def parts(account):
    return [(part.kind, part.bytes and part.bytes / 2**30) for part in account.parts]


def text(report):
    return " ".join(repr(report).split())


@pytest.mark.parametrize(
    ("figures", "settings", "command"),
    [
        (pool("tensorflow", 2**-10), GROWTH, "%env TF_FORCE_GPU_ALLOW_GROWTH=true"),
        (pool("jax", 2**-10, reserved=12, limit=12), NO_PREALLOCATION, "%env XLA_PYTHON_CLIENT_PREALLOCATE=false"),
    ],
)
def test_a_tiny_model_on_a_full_card_is_put_down_to_preallocation(figures, settings, command):
    report = MemoryReport(state(gpu({OURS: 15}), pools=[figures], preallocating=settings))
    assert "preallocates, and is using only 1 MiB" in report.summary
    assert report.findings[0].fix.commands == (command,)
    assert "too late" in report.findings[0].fix.text


def test_a_reserve_that_has_grown_is_not_called_preallocation():
    (kept,) = MemoryReport(state(gpu({OURS: 15}), pools=[pool("tensorflow", 1, peak=12)])).findings
    assert (kept.code, kept.fix.commands) == ("reserve-unused", ())
    assert MemoryReport(state(gpu({OURS: 15}), pools=[pool("tensorflow", 13)], preallocating=GROWTH)).findings == ()


def test_before_the_start_it_is_not_too_late():
    early = {"jax": Setting("XLA_PYTHON_CLIENT_PREALLOCATE", "false", is_late=False)}
    assert "It is not too late" in text(MemoryReport(state(gpu({}), preallocating=early)))
    assert MemoryReport(state(preallocating=early)).findings == ()


def test_preallocation_is_seen_where_the_driver_lists_no_process():
    report = MemoryReport(state(gpu({}, used=15), pools=[pool("tensorflow", 1)], preallocating=GROWTH))
    assert report.summary == "TensorFlow has preallocated much of GPU 0's 16.0 GiB, and is using only 1.0 GiB."
    assert "up to 14.0 GiB" in text(report)


def test_a_pool_is_given_to_no_gpu_when_cuda_gives_no_uuids():
    accounts = state(gpu({NOTEBOOK: 9}), gpu({OURS: 2}, index="1"), pools=[pool("jax", 1, reserved=1)]).accounts
    assert [(account.index, account.device) for account in accounts] == [("0", None), ("1", None), (None, "cuda:0")]


def test_a_kernel_in_a_container_that_has_grown_since_the_drivers_reading_is_still_recognised():
    (account,) = state(gpu({STRANGER: 3}), pools=[pool("jax", 3, reserved=4)]).accounts
    assert parts(account) == [("tensors", 0), ("unnamed", 3), ("reserved", 0), ("overhead", 0), ("free", 13)]


sizes = st.integers(0, 2**34)


@untimed
@given(
    st.none() | sizes,
    st.dictionaries(st.sampled_from([OURS, NOTEBOOK, STRANGER]), st.none() | sizes),
    st.dictionaries(st.sampled_from(["torch", "jax", "tensorflow"]), st.tuples(sizes, st.none() | sizes)),
    sizes,
)
def test_any_readings_add_up(used, processes, allocators, named):
    clients = tuple(Client(pid, size, graphics_only=False) for pid, size in processes.items())
    card = Gpu("0", "GPU-00", "Staged GPU", used, None if used is None else 2**34, clients=clients)
    pools = [pool(name, now / 2**30, reserved=held and held / 2**30) for name, (now, held) in allocators.items()]
    report = MemoryReport(state(card, pools=pools, holders=[holder("x", named / 2**30)], preallocating=GROWTH))
    figures = [part.bytes for part in report.devices[0].parts if part.bytes is not None]
    assert min(figures, default=0) >= 0
    assert used is None or sum(figures) == 2**34
    assert report.summary in text(report)
    assert json.loads(json.dumps(report.to_dict())) == report.to_dict()


def test_free_says_why_the_driver_got_nothing():
    kept = freeing.pool_release(pool("jax", 5, reserved=12), pool("jax", 1, reserved=12))
    assert (kept.released, kept.returned) == (gib(4), 0)
    assert "until the kernel restarts" in kept.reason
    assert freeing.pool_release(pool("tensorflow", 5), pool("tensorflow", 1)).returned is None
