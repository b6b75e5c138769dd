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


def test_the_whole_account():
    held = [holder("model", 2), holder("Out[4]", 1, "output")]
    card = gpu({OURS: 6.5, NOTEBOOK: 4}, used=10.75)
    report = MemoryReport(state(card, pools=[pool("torch", 3.25, reserved=6)], holders=held))
    assert parts(report.devices[0]) == [
        ("tensors", 3),
        ("unnamed", 0.25),
        ("reserved", 2.75),
        ("overhead", 0.5),
        ("process", 4),
        ("unattributed", 0.25),
        ("free", 5.25),
    ]
    assert report.summary.startswith("This kernel holds 6.5 GiB of GPU 0's 16.0 GiB.")
    assert "idle.ipynb (200) 4.0 GiB" in text(report)
    assert [finding.code for finding in report.findings] == ["hidden-holders"]
    assert json.loads(json.dumps(report.to_dict())) == report.to_dict()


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
    (cached,) = MemoryReport(state(gpu({OURS: 15}), pools=[pool("torch", 1, reserved=14)])).findings
    assert (kept.code, kept.fix.commands) == ("reserve-unused", ())
    assert (cached.code, cached.fix.commands) == ("reserve-unused", ("%gpumem --free",))
    assert MemoryReport(state(gpu({OURS: 15}), pools=[pool("tensorflow", 13)], preallocating=GROWTH)).findings == ()


def test_before_the_start_it_is_not_too_late():
    early = {"jax": Setting("XLA_PYTHON_CLIENT_PREALLOCATE", "false", is_late=False)}
    assert "It is not too late" in text(MemoryReport(state(gpu({}), preallocating=early)))
    assert MemoryReport(state(preallocating=early)).findings == ()


def test_in_a_container_this_kernel_is_not_taken_for_another_process():
    pools = [pool("torch", 3, reserved=4)]
    (alone,) = state(gpu({STRANGER: 4.5}), pools=pools).accounts
    assert parts(alone)[3:] == [("overhead", 0.5), ("free", 11.5)]
    (unsure,) = state(gpu({STRANGER: 4.5, STRANGER + 1: 2}), pools=pools).accounts
    assert parts(unsure)[3:] == [("overhead", None), ("unattributed", 2.5), ("free", 9.5)]


def test_preallocation_is_seen_where_the_driver_lists_no_process():
    report = MemoryReport(state(gpu({}, used=15), pools=[pool("tensorflow", 1)], preallocating=GROWTH))
    assert report.summary == "TensorFlow has preallocated much of GPU 0's 16.0 GiB, and is using only 1.0 GiB."
    assert "up to 14.0 GiB" in text(report)


def test_devices_are_joined_by_uuid_and_never_by_position():
    cards = gpu({NOTEBOOK: 9}), gpu({OURS: 2}, index="1")
    report = MemoryReport(state(*cards, pools=[pool("torch", 1, reserved=1)], uuids={"cuda:0": "11"}))
    assert [(account.index, account.device, account.is_ours) for account in report.devices] == [
        ("0", None, False),
        ("1", "cuda:0", True),
    ]
    assert "GPU 0: Staged GPU 9.0 GiB of 16.0 GiB idle.ipynb" in text(report)
    unjoined = state(*cards, pools=[pool("torch", 1, reserved=1)]).accounts
    assert [(account.index, account.device) for account in unjoined] == [("0", None), ("1", None), (None, "cuda:0")]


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


def test_free_says_what_the_driver_got_or_why_it_got_nothing():
    cached = freeing.pool_release(pool("torch", 5, reserved=8), pool("torch", 1, reserved=1))
    assert (cached.released, cached.returned, cached.reason) == (gib(4), gib(7), None)
    summary = MemoryReport(state(), freeing.Freed((), (cached,))).summary
    assert summary == "Released 4.0 GiB of tensors, and the GPU got 7.0 GiB back."
    kept = freeing.pool_release(pool("jax", 5, reserved=12), pool("jax", 1, reserved=12))
    assert (kept.released, kept.returned) == (gib(4), 0)
    assert "until the kernel restarts" in kept.reason
    assert freeing.pool_release(pool("tensorflow", 5), pool("tensorflow", 1)).returned is None
