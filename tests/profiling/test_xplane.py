"""What the XPlane reader puts in a trace."""

import pytest

from ipygpu.profiling.traces import xplane as reader
from ipygpu.profiling.traces.model import Function, Kind
from tests.support.captures import _field, xplane

SECOND = 10**6


def read(content):
    return reader.read([content], lambda share: None)


def gpu_plane(number, **stats):
    body = _field(2, f"/device:GPU:{number}")
    for key, (name, value) in enumerate(stats.items(), 1):
        body += _field(5, _field(1, key) + _field(2, _field(2, name)))
        body += _field(6, _field(1, key) + _field(4 if isinstance(value, int) else 5, value))
    return _field(1, body)


def test_kinds_of_work_and_of_calls():
    link, nccl = {"correlation_id": 1}, "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
    host = [(name, 1, 1, link) for name in (nccl, "MemcpyD2H", "hipMemcpyDtoDAsync", "cuStreamSynchronize")]
    host += [("hipEventSynchronize", 5, 1, link | {"hlo_op": "dot"}), ("cuModuleLoadData", 7, 1)]
    stream = [(nccl, 2, 5, link), ("input_reduce_fusion", 8, 1), ("MemcpyD2H", 9, 1)]
    assert set(read(xplane({"/host:CPU": {"python": host}, "/device:GPU:0": {"Stream #1": stream}})).ops) == {
        (nccl, Kind.COLLECTIVE),
        ("input_reduce_fusion", Kind.KERNEL),
        ("MemcpyD2H", Kind.TRANSFER),
        (f"launch of {nccl}", Kind.LAUNCH),
        ("launch of MemcpyD2H", Kind.LAUNCH),
        ("hipMemcpyDtoDAsync", Kind.LAUNCH),
        ("cuModuleLoadData", Kind.LAUNCH),
        ("cuStreamSynchronize", Kind.WAIT),
        ("hipEventSynchronize", Kind.WAIT),
    }


def test_only_nvidia_has_a_compute_capability():
    planes = [
        gpu_plane(0, compute_cap_major=7, compute_cap_minor=0),
        gpu_plane(1, device_vendor="Nvidia", compute_cap_major=8, compute_cap_minor=6),
        gpu_plane(2, device_vendor="AMD", compute_cap_major=9, compute_cap_minor=4),
        gpu_plane(3, compute_cap_major="nine"),
    ]
    assert read(b"".join(planes)).capabilities == {"GPU 0": (7, 0), "GPU 1": (8, 6)}


def test_python_calls_get_lanes_beside_their_threads():
    main = [("$train.py:12 step", 0, 90), ("$builtins len", 1, 1), ("$<unknown> append", 3, 1), ("a:MatMul", 9, 9)]
    lines = {"worker/1": [("b:Add", 0, 5)], "python/2": main, "python/3": [("$<frozen abc>:117 <lambda>", 2, 4)]}
    trace = read(xplane({"/host:CPU": lines}))
    assert list(trace.functions) == [Function("train.py", 12, "step"), Function("<frozen abc>", 117, "<lambda>")]
    assert [name for name, _ in trace.ops] == ["b:Add", "a:MatMul"]
    assert [lane.thread for lane in trace.lanes] == [1, 2]
    assert [(lane.thread, lane.ops.tolist(), (lane.ends - lane.starts).tolist()) for lane in trace.python] == [
        (2, [0], [90_000]),
        (3, [1], [4_000]),
    ]


# The lines begin at 5 µs, so -5 is the time 0.
@pytest.mark.parametrize("times", [(60 * SECOND, -1), (60 * SECOND, -1e-6), (-5, 0), (-5, 7), (2**62 / 1e6, 1)])
def test_an_impossible_time_costs_only_its_event(times):
    good = [("k", 60 * SECOND + start, 5) for start in (0, 10, 20)]
    planes = {"/host:CPU": {"python": good}, "/device:GPU:0": {"Stream #1": [("k", *times), *good]}}
    if times[1]:
        planes["/host:CPU"]["python"] = [("k", *times), ("$a.py:1 f", *times), *good]
    trace = read(xplane(planes, ["dropped 7 events"]))
    assert (trace.untimed_on_device, trace.untimed_on_host) == (1, 2 if times[1] else 0)
    assert [len(lane.starts) for lane in trace.lanes + trace.python] == [3, 3]
    assert trace.profiler_errors == ["dropped 7 events"]


def test_a_capture_may_begin_at_zero():
    trace = read(xplane({"/device:GPU:0": {"Stream #1": [("k", -5, 7), ("k", 900, 1)]}}))
    assert (trace.untimed_on_device, trace.during(Kind.KERNEL, device="GPU 0").total) == (0, 8000)


def test_a_step_with_an_impossible_time_is_no_step():
    steps = [("train", 10, 5, {"step_num": 0}), ("train", 20, -1, {"step_num": 1})]
    trace = read(xplane({"/host:CPU": {"python": steps}}))
    assert (trace.steps, trace.untimed_on_host) == ([(15_000, 20_000)], 1)


def test_a_capture_with_no_possible_time_still_opens(load):
    assert load(xplane({"/host:CPU": {"python": [("a", 0, -1)]}})).bottleneck == "unknown"
