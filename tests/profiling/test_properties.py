"""The interval arithmetic and the readers against plain, slow answers."""

import gzip
import json
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipygpu
from ipygpu.profiling.traces import intervals
from tests.support.captures import kineto, span, torch_steps, xplane
from tests.support.properties import untimed

quick = settings(untimed, max_examples=80)
pairs = st.lists(
    st.tuples(st.integers(-20, 60), st.integers(0, 25)).map(lambda pair: (pair[0], sum(pair))), max_size=14
)


def moments(spans):
    return {moment for start, end in spans for moment in range(start, end)}


def columns(spans):
    return np.array(spans, np.int64).reshape(-1, 2).T


def nested(spans):
    kept = []
    for a, b in spans:
        if not any(a < c < b < d or c < a < d < b for c, d in kept):
            kept.append((a, b))
    return kept


@quick
@given(pairs, pairs)
def test_union_and_overlap_count_each_moment_once(first, second):
    spans = intervals.of(first)
    assert moments(zip(*spans, strict=True)) == moments(first)
    assert (spans.starts[1:] > spans.ends[:-1]).all()
    assert spans.total == len(moments(first))
    assert intervals.overlap(spans, intervals.of(second)) == len(moments(first) & moments(second))
    assert intervals.joined(spans, intervals.of(second)).total == len(moments(first + second))


@quick
@given(pairs)
def test_self_times_add_up_however_events_overlap(spans):
    starts, ends, _ = intervals.innermost(*columns(spans))
    assert (ends - starts).sum() == len(moments(spans))
    assert moments(zip(starts, ends, strict=True)) == moments(spans)


@quick
@given(pairs.map(nested))
def test_each_moment_belongs_to_the_innermost_event(spans):
    for start, end, owner in zip(*intervals.innermost(*columns(spans)), strict=True):
        for moment in range(start, end):
            assert owner == min((b - a, -index, index) for index, (a, b) in enumerate(spans) if a <= moment < b)[2]


@quick
@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "<b>", "é"]), st.integers(1, 90), st.integers(0, 30), st.booleans()), min_size=1
    )
)
def test_both_readers_find_the_same_device_work(load, kernels):
    streams = {
        f"Stream #{stream}": [kernel[:3] for kernel in kernels if kernel[3] == stream] for stream in (False, True)
    }
    repeats = {"XLA Ops": [kernel[:3] for kernel in kernels]}
    events = [span("kernel", name, start, length, int(stream), device=0) for name, start, length, stream in kernels]
    times = Counter()
    for name, _, length, _ in kernels:
        times[name] += length
    for content in (xplane({"/device:GPU:0": streams | repeats}), gzip.compress(kineto(events))):
        found = load(content).to_dict()
        [device] = found["devices"]
        assert device["busy_ms"] == len(moments((start, start + length) for _, start, length, _ in kernels)) / 1000
        assert device["kernel_count"] == len(kernels)
        assert {op["name"]: round(op["self_ms"] * 1000) for op in found["top_ops"]} == dict(times)
        assert sum(found["breakdown"].values()) == pytest.approx(1) or found["bottleneck"] == "unknown"


EVENTS = [
    ("kernel", "gemm", 7, 0),
    ("kernel", "volta_sgemm_128x64_nn", 8, 0),
    ("kernel", "gemm", 7, 1),
    ("kernel", "ncclDevKernel_AllReduce", 9, 0),
    ("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 7, 0),
    ("gpu_memset", "Memset (Device)", 7, 0),
    *(("cuda_runtime", name, 1, 0) for name in ("cudaLaunchKernel", "cudaMemcpyAsync", "cudaStreamSynchronize")),
    *(("cuda_runtime", name, 2, 0) for name in ("cudaFree", "cudaMemGetInfo")),
    ("cpu_op", "aten::mm", 1, 0),
    ("cpu_op", "c10d::allreduce_", 2, 0),
    *(
        ("user_annotation", name, 1, 0)
        for name in ("ProfilerStep#1", "enumerate(DataLoader)#x", "forward", "a (dynamo_timed)")
    ),
    ("user_annotation", "gloo:all_reduce", 3, 0),
    *(("python_function", name, 1, 0) for name in ("a.py(1): load", "b.py(2): step", "torch/x.py(3): call")),
]
# Nothing in a trace says which of two events with the same times is inside the other.
captures = st.lists(
    st.tuples(st.sampled_from(EVENTS), st.integers(0, 200), st.integers(1, 90), st.integers(1, 6)),
    min_size=1,
    max_size=30,
    unique_by=lambda event: event[1:3],
)


def written(events, origin=1_700_000_000_000_000):
    return kineto(
        [
            span(category, name, origin + 1000 * start, 1000 * length, thread, device=device, correlation=link)
            for (category, name, thread, device), start, length, link in events
        ]
    )


@quick
@given(captures)
def test_the_parts_add_up_to_the_whole(load, events):
    profile = load(written(events))
    found, window = profile.to_dict(), profile._capture.analysis.window.total / 1e6
    parts, breakdown = found["parts"], found["breakdown"]
    assert list(breakdown) == ["device", "transfer", "input", "compile", "host", "other"]
    assert min(parts.values()) >= 0
    assert [sum(parts.values()), sum(breakdown.values())] == pytest.approx([1 if window else 0] * 2)
    assert breakdown["transfer"] == pytest.approx(parts["transfer"] + parts["communication"])
    assert breakdown["host"] == pytest.approx(parts["host"] + parts["startup"])
    if communication := found["communication"]:
        assert communication["exposed_ms"] == pytest.approx(parts["communication"] * window)
        assert 0 <= communication["hidden_ms"] == pytest.approx(communication["total_ms"] - communication["exposed_ms"])
    if found["devices"]:
        (judged,) = (gpu for gpu in found["devices"] if gpu["name"] == profile._capture.analysis.busiest)
        assert sum(found["gpu_idle_ms"].values()) == pytest.approx((1 - judged["busy_fraction"]) * window)
    assert sum(line["ms"] for line in found["lines"]) <= window + 1e-6
    assert profile.summary in " ".join(repr(profile).split())


@quick
@given(captures, st.randoms(), st.sampled_from([1, 5_000_000, 1_420_179_484_834, 1_800_000_000_000_001]))
def test_the_order_of_events_and_a_shift_in_time_change_nothing(load, events, choose, origin):
    expected = load(written(events)).to_dict()
    found = load(written(choose.sample(events, len(events)), origin)).to_dict()
    assert found | {"taken": None} == expected | {"taken": None}


WHOLE = [
    kineto(torch_steps(2, waiting=100, computing=300)),
    xplane(
        {
            "/host:CPU": {
                "python": [("train", 0, 50, {"step_num": 1}), ("a:MatMul", 5, 9), ("k", 1, 1, {"correlation_id": 3})]
            },
            "/device:GPU:0": {
                "Stream #1": [("k", 9, 70, {"correlation_id": 3}), ("MemcpyH2D", 2, 3, {"memcpy_details": "size:4"})]
            },
        }
    ),
]


@settings(quick, max_examples=250)
@given(st.sampled_from(WHOLE), st.data())
def test_a_damaged_file_gives_a_result_or_a_clear_error(load, whole, data):
    place = data.draw(st.integers(0, len(whole) - 1))
    damaged = whole[:place] + data.draw(st.binary(max_size=4)) + whole[place + data.draw(st.integers(0, 3)) :]
    with suppress(ipygpu.IpygpuError):
        profile = load(damaged)
        assert json.loads(json.dumps(profile.to_dict(), allow_nan=False))["schema"] == 1
        assert profile.to_html()
