"""PyTorch's traces, from their bytes to the model."""

import json
import random
import tracemalloc

import pytest

from ipygpu.profiling.traces import kineto, kineto_json
from ipygpu.profiling.traces.model import Function, Kind
from tests.support.captures import span

EPOCH, RELATIVE = 1_700_000_000_000_000, 4_458_676_388_068.751
HOUR = 3_600_000_000


def text(events, **fields):
    return json.dumps({"schemaVersion": 1, "traceEvents": events, **fields}).encode()


def read(content, **fields):
    return kineto.read([content if isinstance(content, bytes) else text(content, **fields)], lambda share: None)


def rows(lanes, names):
    names = list(names)
    return [
        (lane.name, lane.device, lane.thread, start, end, names[op])
        for lane in lanes
        for start, end, op in zip(lane.starts.tolist(), lane.ends.tolist(), lane.ops, strict=True)
    ]


def model(trace):
    return rows(trace.lanes, trace.ops), rows(trace.python, trace.functions), trace.ops, trace.steps, trace.copied


def untimed(trace):
    return trace.untimed_on_device, trace.untimed_on_host


def work(origin=EPOCH, steps=3):
    return [
        span(category, name, round(origin + 100 * step + start, 3), length, thread, **details)
        for step in range(steps)
        for category, name, start, length, thread, details in (
            ("user_annotation", f"ProfilerStep#{step}", 0, 100, 1, {}),
            ("python_function", "train.py(7): step", 1, 90, 1, {}),
            ("cpu_op", "aten::matmul", 2, 20, 1, {"External id": 1}),
            ("cpu_op", "aten::bmm", 2, 20, 1, {"External id": 2}),
            ("cuda_runtime", "cudaLaunchKernel", 3, 5, 1, {"correlation": step + 1}),
            ("kernel", "gemm", 9, 50.001, 7, {"correlation": step + 1}),
            ("gpu_memcpy", "Memcpy DtoH", 70, 0, 8, {"bytes": 4}),
        )
    ]


def window(start, length):
    return span("Trace", "PyTorch Profiler (0)", start, length)


@pytest.fixture(params=[1, 2**17], ids=["in batches", "whole"])
def any_batches(request, monkeypatch):
    monkeypatch.setattr(kineto_json, "_BATCH_BYTES", request.param)


def test_kinds():
    expected = {
        ("kernel", "ncclDevKernel_AllReduce_Sum_f32_RING_LL"): Kind.COLLECTIVE,
        ("Kernel", "gemm"): Kind.KERNEL,
        ("user_annotation", "## forward ##"): Kind.ANNOTATION,
        ("user_annotation", "gloo:all_reduce"): Kind.COLLECTIVE,
        ("cuda_runtime", "cudaStreamSynchronize"): Kind.WAIT,
        ("overhead", "Runtime Triggered Module Loading"): Kind.STARTUP,
        ("overhead", "Lazy Function Loading"): Kind.STARTUP,
    }
    unused = [("overhead", "Activity Buffer Request"), ("gpu_user_annotation", "a"), ("cuda_profiler_range", "k")]
    trace = read([span(category, name, 0, 1) for category, name in [*expected, *unused]])
    assert set(trace.ops) == {(name, kind) for (_, name), kind in expected.items()}
    assert trace.counted_kernels == 1


def test_python_calls_have_lanes_of_their_own_that_pair_with_their_threads():
    names = ["my (1).py(129): preprocess", "<built-in function len>", "nn.Module: Linear_1"]
    events = [span("python_function", name, 0, 9, 5) for name in names] + [span("python_function", names[0], 0, 9, 3)]
    trace = read([*events, span("cpu_op", "a", 1, 1, 4), span("cpu_op", "a", 2, 1, 5)])
    assert list(trace.functions) == [Function("my (1).py", 129, "preprocess")]
    threads, python = ({lane.name: lane.thread for lane in lanes} for lanes in (trace.lanes, trace.python))
    assert (list(threads), list(python)) == (["thread 4", "thread 5"], ["thread 3", "thread 5"])
    assert threads["thread 5"] == python["thread 5"]
    assert len({*threads.values(), *python.values()}) == 3


@pytest.mark.parametrize("separator", [";", "\n"])
def test_an_old_call_stack_gives_the_innermost_of_the_users_frames(separator):
    frames = [r"C:\py\Lib\queue.py(1): get", "/py/lib/python3.7/queue.py(1): get", "/x/site-packages/a.py(2): f"]
    stacks = [[*frames, "data.py(3): load", "main.py(4): <module>"], frames, []]
    trace = read([span("Operator", "a", 0, 5, **{"Call stack": separator.join(stack)}) for stack in stacks])
    assert rows(trace.python, trace.functions) == [("thread 1", None, 1, 0, 5000, Function("data.py", 3, "load"))]


@pytest.mark.usefixtures("any_batches")
def test_what_follows_the_events_is_read():
    cards = [("Tesla V100", 7, 32), ("AMD Instinct MI300X", 9, 64), ("Radeon RX 7900", 11, 32), ("", 9, 64)]
    properties = [
        {"id": number, "name": name, "computeMajor": major, "computeMinor": 0, "warpSize": warp}
        for number, (name, major, warp) in enumerate(cards)
    ]
    job = {"rank": 3, "world_size": 8}
    trace = read(work(5), deviceProperties=properties, distributedInfo=job, baseTimeNanoseconds=EPOCH * 1000)
    assert (trace.rank, trace.world_size, trace.capabilities, len(trace.gpus)) == (3, 8, {"GPU 0": (7, 0)}, 4)
    assert trace.began == pytest.approx(EPOCH / 1e6, abs=1)
    assert read(work(), distributedInfo={"rank": "a", "world_size": -1}).rank is None


@pytest.mark.parametrize("origin", [EPOCH, RELATIVE])
@pytest.mark.parametrize(
    "times",
    [
        {"ts": 0, "dur": 0},
        {"ts": 0},
        *({"dur": value} for value in (-1, None, float("nan"), float("inf"), 1e12, 2**64 - 1, 1e300)),
        *({"ts": value} for value in (None, float("nan"), -float("inf"), -(2**63) / 1000, 2**64 - 1, 1e300)),
    ],
    ids=str,
)
def test_impossible_times_are_left_out_and_counted(origin, times):
    good = work(origin)
    for event, counts in ((good[5], (1, 0)), (good[2], (0, 1)), (good[0], (0, 1))):
        for events in ([event | times, *good], [*good, event | times]):
            trace = read(events)
            assert (model(trace), untimed(trace)) == (model(read(good)), counts)


def test_lost_times_may_be_most_or_all_of_them():
    good = work(30e6)  # soon after the base time
    trace = read([span("kernel", "lost", 0, 0)] * 50 + good)
    assert (model(trace), untimed(trace)) == (model(read(good)), (50, 0))
    trace = read([span("kernel", "lost", 5, -1)])
    assert (trace.lanes, untimed(trace)) == ([], (1, 0))


def test_the_profilers_own_span_shows_up_nearer_strays():
    strays = [span("kernel", "early", EPOCH - HOUR, 5), span("cpu_op", "endless", EPOCH, 2**32 - 1)]
    trace = read([window(EPOCH, 300), *strays, *work()])
    assert (model(trace), untimed(trace)) == (model(read(work())), (1, 1))


@pytest.mark.parametrize(
    "events",
    [
        [span("kernel", "k", 0, 0), *work(0)],
        [span("kernel", "k", 0, 0), *work(900)],
        [span("kernel", "k", 0, 0)],
        [span("kernel", "k", 0, 5), *work(3 * HOUR)],
        [*work(), span("kernel", "k", EPOCH + 3 * HOUR, 5)],
        [*work(steps=30), *work(EPOCH + 100 * HOUR)],
        [window(EPOCH, 101 * HOUR), *work(), span("kernel", "k", EPOCH + 100 * HOUR, 0)],
        [window(0, 0), *work()],
    ],
)
def test_a_start_at_zero_and_a_long_pause_lose_nothing(events):
    assert untimed(read(events)) == (0, 0)


@pytest.mark.parametrize("origin", [-50, 0.001, EPOCH, RELATIVE, RELATIVE + 0.248])
def test_order_and_shift_change_nothing(origin):
    events = work(origin)
    random.Random(0).shuffle(events)
    trace = read(events)
    assert model(trace) == model(read(work(0)))
    assert {list(trace.ops)[op][0] for op in trace.lanes[0].pieces[2]} == {"aten::bmm", "cudaLaunchKernel"}


@pytest.mark.usefixtures("any_batches")
@pytest.mark.parametrize(
    "odd",
    [
        *(b'"a": %b' % value for value in (b"inf", b"-nan", b"NaN", b"-Infinity", b"1e999", b'"\\ud800"')),
        b'"Call stack": "a\n\x01\xff"',
        b'"a": [{"b": 1}, {"ph": "X"}], "c": "}, {"',
        b'"bytes": [1], "device": {}, "External id": "a"',
    ],
)
def test_odd_values_that_are_not_used_do_no_harm(odd):
    assert model(read(text(work()).replace(b'"args": {}', b'"args": {%b}' % odd))) == model(read(work()))


@pytest.mark.usefixtures("any_batches")
def test_other_spellings_of_one_trace():
    events = work()
    for content in (
        json.dumps(events, indent=1, sort_keys=True).encode(),
        b"\xef\xbb\xbf" + text([*events, {}]),
        text([event | {"tid": str(event["tid"]), "pid": 0.0} for event in events]),
        text([{key: value for key, value in event.items() if value != {}} for event in events]),
        text([event | {"args": event["args"] or None} for event in events]),
        json.dumps({"notes": {"traceEvents": []}, "traceEvents": events}).encode(),
    ):
        assert model(read(content)) == model(read(events))
    assert "ge\ufffd\tm" in read(text(events).replace(b"gemm", b"ge\xff\tm")).names


@pytest.mark.usefixtures("any_batches")
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"gemm",', b'"gemm"', "stops being JSON at line 63$"),
        (b'"gemm"', b"7", "event 6 has a field"),
        (b'"dur": 50.001,', b"", "event 6 has a field"),
        (b'"ph": "X",', b"", "lacks some events"),
        (b'"ph": "X"', b'"ph": "B"', "does not write"),
        (b"},\n{", b"}, 7, {", "holds something else"),
        (b"},\n{", b'}], "traceEvents": [{', "lacks some events"),
    ],
)
def test_damage_is_named(old, new, message):
    content = json.dumps({"traceEvents": work()}, indent=0).encode()
    with pytest.raises(ValueError, match=message):
        read(content.replace(old, new, 1))


def test_the_parsed_file_is_never_in_memory_whole():
    content, shares = text([span("kernel", "k" * 2000, 0, 1)] * 2000), []
    kineto.read([content], lambda share: None)  # NumPy imports some of its modules at their first use
    tracemalloc.start()
    try:
        kineto.read([content], shares.append)
        assert tracemalloc.get_traced_memory()[1] < len(content) / 3
    finally:
        tracemalloc.stop()
    assert shares == sorted(shares)
    assert 0.9 < shares[-1] <= 1
