"""The order of the GPUs, and the numbers that a request accepts."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ipygpu
from ipygpu.nvidia.nvml import Client, Gpu
from ipygpu.nvidia.readings import Reading
from ipygpu.picking import claims, ranking
from ipygpu.picking.request import Request
from tests.support.properties import untimed

GIB = 2**30
JOB, UNSIZED_JOB = (Client(7, GIB, False),), (Client(7, None, False),)


def gpu(used=0, total=16, **more):
    return {"memory_used": None if used is None else int(used * GIB), "memory_total": total and total * GIB, **more}


def rank(descriptions, min_free=0, claimed=()):
    """`claimed` has an index and a number of GiB for each claim."""
    gpus = tuple(Gpu(str(index), f"GPU-{index}", "GPU", **fields) for index, fields in enumerate(descriptions))
    others = [claims.Claim(claims._digest(f"GPU-{index}"), size * GIB) for index, size in claimed]
    return ranking.ranked(Reading(gpus), {gpu.uuid for gpu in gpus}, Request(1, min_free * GIB), others)


# In each, the second GPU is the better.
PAIRS = {
    "a small free GPU beats a large one in use": ([gpu(1, 80, clients=JOB), gpu()], {}),
    "of two free ones, the larger": ([gpu(), gpu(0, 80)], {}),
    "a job with no size, as on Windows": ([gpu(0.2, clients=UNSIZED_JOB), gpu(0.4)], {}),
    "the idle one, with a little less memory": ([gpu(4, utilization=100), gpu(6, utilization=0)], {}),
    "the busy one, with much more": ([gpu(13, utilization=0), gpu(2, utilization=100)], {}),
    "known memory beats unknown": ([gpu(None, None), gpu(8)], {}),
    "an exclusive GPU in use": ([gpu(1, compute_mode="exclusive", clients=JOB), gpu(15.9)], {}),
    "an exclusive GPU with an unlisted job": ([gpu(3, compute_mode="exclusive"), gpu(15.9)], {}),
    "an exclusive GPU that is free": ([gpu(3), gpu(compute_mode="exclusive")], {}),
    "a claim": ([gpu(), gpu(8)], {"claimed": [(0, 0)]}),
    "fewer claims": ([gpu(), gpu()], {"claimed": [(0, 0), (0, 0), (1, 0)]}),
    "a claimed GPU beats a full one": ([gpu(15.9), gpu()], {"claimed": [(1, 0)]}),
    "unless the full one has what was asked": ([gpu(), gpu(75, 80)], {"claimed": [(0, 0)], "min_free": 4}),
}


@pytest.mark.parametrize(("gpus", "options"), PAIRS.values(), ids=PAIRS)
def test_the_better_gpu(gpus, options):
    assert ranking.best(rank(gpus, **options), 1, respects_promises=False)[0].gpu.index == "1"


@pytest.mark.parametrize(
    ("mode", "claimed", "min_free", "waits"),
    [("shared", 6, 10, False), ("shared", 7, 10, True), ("shared", 0, 1, True), ("shared", 0, 0, False),
     ("exclusive", 1, 0, True)],
)  # fmt: skip
def test_a_claim_is_waited_for_only_if_it_may_leave_too_little(mode, claimed, min_free, waits):
    candidates = rank([gpu(compute_mode=mode)], min_free, [(0, claimed)])
    assert bool(ranking.best(candidates, 1, respects_promises=True)) != waits
    assert ranking.best(candidates, 1, respects_promises=False)


def test_unknown_memory_is_not_enough_memory():
    assert rank([gpu(None, None)], min_free=1)[0].obstacle == "memory-unknown"


ANY_GPU = st.builds(
    gpu,
    st.floats(0, 16),
    st.sampled_from([16, 80]),
    utilization=st.none() | st.integers(0, 100),
    clients=st.sampled_from([(), JOB, UNSIZED_JOB, (Client(8, 15 * GIB, True),)]),
    compute_mode=st.sampled_from(["shared", "exclusive", "prohibited"]),
    memory_is_shared=st.booleans(),
)


@untimed
@given(st.lists(ANY_GPU, max_size=6))
def test_the_gpus_that_the_views_mark_free_come_first(gpus):
    candidates = rank(gpus)
    marks = [candidate.is_free for candidate in candidates]
    assert marks == sorted(marks, reverse=True)
    assert not any(candidate.is_free and candidate.obstacle for candidate in candidates)


@pytest.mark.parametrize(
    "arguments",
    [
        *({"count": value} for value in (0, -1, 1.5, True, "2", None)),
        *({"min_free": value} for value in (-1, math.nan, math.inf, 1e300, "8")),
        *({"timeout": value} for value in (-1, math.nan, "5")),
    ],
    ids=str,
)
def test_a_number_that_makes_no_sense(arguments):
    with pytest.raises(ipygpu.IpygpuError, match="must be"):
        ipygpu.pick(**arguments)
