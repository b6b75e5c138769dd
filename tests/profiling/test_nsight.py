"""Reading Nsight Systems' SQLite export."""

import os
import sqlite3
from contextlib import closing

import pytest

import ipygpu
from ipygpu.profiling import profilers
from ipygpu.profiling.traces import nsight, nvtx
from ipygpu.profiling.traces.model import Kind

TABLES = {
    "kernels": "CUPTI_ACTIVITY_KIND_KERNEL",
    "copies": "CUPTI_ACTIVITY_KIND_MEMCPY",
    "memsets": "CUPTI_ACTIVITY_KIND_MEMSET",
    "graphs": "CUPTI_ACTIVITY_KIND_GRAPH_TRACE",
    "calls": "CUPTI_ACTIVITY_KIND_RUNTIME",
    "ranges": "NVTX_EVENTS",
    "cards": "TARGET_INFO_GPU",
    "visible": "TARGET_INFO_CUDA_DEVICE",
    "diagnostics": "DIAGNOSTIC_EVENT",
}


def global_id(process, thread=0):
    return 1 << 48 | process << 24 | thread


def work(start=10, end=20, process=1, **more):
    return {"start": start, "end": end, "globalPid": global_id(process), "deviceId": 0, "streamId": 7} | more


def kernel(name="gemm", *args, **more):
    return work(*args, demangledName=name, **more)


def call(name, process=1, **more):
    return {"start": 1, "end": 2, "globalTid": global_id(process, process), "nameId": name} | more


def pushed(text, start=1, end=2, process=1, **more):
    return {"start": start, "end": end, "eventType": 59, "globalTid": global_id(process, process), "text": text} | more


def export(path, **tables):
    """Each table has only the columns that its rows name. Text in a column that refers to StringIds is put there."""
    strings = {}

    def stored(column, value):
        refers = isinstance(value, str) and column.endswith(("Name", "Id"))
        return strings.setdefault(value, len(strings)) if refers else value

    with closing(sqlite3.connect(path)) as database, database:
        database.execute("PRAGMA synchronous = OFF")
        for key, rows in tables.items():
            table, columns = TABLES.get(key, key), sorted({column for row in rows for column in row})
            database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            values = [[stored(column, row.get(column)) for column in columns] for row in rows]
            database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})", values)
        database.execute("CREATE TABLE StringIds (value TEXT, id INTEGER PRIMARY KEY)")
        database.executemany("INSERT INTO StringIds VALUES (?, ?)", strings.items())
    return path


def change(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(f"PRAGMA synchronous = OFF; {script}")
    return path


def read_file(path):
    return nsight.read(path, lambda share: None)


@pytest.fixture
def read(tmp_path):
    return lambda **tables: read_file(export(tmp_path / "report.sqlite", **tables))


def test_work_and_calls(read):
    trace = read(
        kernels=[kernel("void gemm<float>()"), kernel("ncclDevKernel_SendRecv()", 20, 25), work(shortName="short")],
        copies=[
            *[work(30, 32, copyKind=1, srcKind=0, dstKind=2, bytes=100)] * 2,
            work(40, 41, copyKind=8, srcKind=2, dstKind=2, bytes=7),
            work(40, 41, copyKind=12, bytes=9),
        ],
        memsets=[work(50, 51, bytes=4)],
        graphs=[work(60, 70, graphId=3)],
        calls=[call("cudaStreamSynchronize_ptsz_v7000"), call("cudaStreamGetCaptureInfo_v2_v11030")],
        ThreadNames=[{"globalTid": global_id(1, 1), "nameId": "python"}],
        TARGET_INFO_SESSION_START_TIME=[{"utcEpochNs": 1_700_000_000 * 10**9}],
    )
    assert {name: (kind, trace.copied.get(op)) for (name, kind), op in trace.ops.items()} == {
        "void gemm<float>()": (Kind.KERNEL, None),
        "short": (Kind.KERNEL, None),
        "ncclDevKernel_SendRecv()": (Kind.COLLECTIVE, None),
        "CUDA graph 3": (Kind.KERNEL, None),
        "Memcpy HtoD (Pageable -> Device)": (Kind.TRANSFER, 200),
        "Memcpy DtoH (Managed -> Managed)": (Kind.TRANSFER, 9),
        "Memcpy DtoD (Device -> Device)": (Kind.DEVICE_COPY, 7),
        "Memset (Device)": (Kind.DEVICE_COPY, 4),
        "cudaStreamSynchronize": (Kind.WAIT, None),
        "cudaStreamGetCaptureInfo": (Kind.LAUNCH, None),
    }
    assert [(lane.name, lane.device) for lane in trace.lanes] == [("stream 7", "GPU 0"), ("thread 1 (python)", None)]
    assert (trace.during(*Kind, device="GPU 0").total, trace.began) == (29, 1_700_000_000)


def test_rows_are_read_in_chunks(read, monkeypatch):
    monkeypatch.setattr(nsight, "_CHUNK", 2)
    trace = read(kernels=[kernel(f"k{start % 3}", start, start + 1, streamId=start % 2) for start in range(1, 8)])
    names = [name for name, _ in trace.ops]
    assert [lane.starts.tolist() for lane in trace.lanes] == [[2, 4, 6], [1, 3, 5, 7]]
    assert [names[op] for op in trace.lanes[0].ops] == ["k2", "k1", "k0"]


def test_a_launch_is_paired_within_its_own_process(read):
    first, second, first_thread, second_thread = read(
        kernels=[kernel(process=process, deviceId=process, correlationId=5) for process in (1, 2)],
        calls=[call("cudaLaunchKernel_v7000", process, correlationId=5) for process in (1, 2)],
    ).lanes
    assert first.links[0] == first_thread.links[0] != second.links[0] == second_thread.links[0]
    assert first_thread.thread != second_thread.thread


@pytest.mark.parametrize(
    ("devices", "cards", "gpus"),
    [
        ((0, 0), (4, 5), {"GPU 4": "V100", "GPU 5": "H100"}),
        ((0, 0), (5, 5), {"GPU 0": "H100"}),
        ((0, 1), (5, 4), {"GPU 0": "H100", "GPU 1": "V100"}),
        ((0, 1), (5, 5), {"GPU 5": "H100"}),
        ((0, 1), None, {"GPU 0": None, "GPU 1": None}),
        ((0, 0), None, {"GPU 0 of process 1": None, "GPU 0 of process 2": None}),
    ],
)
def test_processes_may_number_the_gpus_differently(read, devices, cards, gpus):
    tables = {
        "kernels": [kernel(process=process, deviceId=device) for process, device in enumerate(devices, 1)],
        "cards": [{"id": 4, "name": "V100", "computeMajor": 7}, {"id": 5, "name": "H100", "computeMajor": 9}],
    }
    if cards:
        tables["visible"] = [{"pid": index + 1, "cudaId": devices[index], "gpuId": cards[index]} for index in (0, 1)]
    trace = read(**tables)
    assert (trace.gpus, trace.devices) == (gpus, list(gpus))
    assert trace.capabilities == {gpu: {"V100": (7, 0), "H100": (9, 0)}[name] for gpu, name in gpus.items() if name}


def test_what_ranges_mean(read):
    texts = {
        "aten::mm, seq = 7, op_id = 9, sizes = [[2, 2]]": ("aten::mm", Kind.OP),
        "c10d::allreduce_, op_id = 3": ("c10d::allreduce_", Kind.OP),
        "MmBackward0, seq = 7": ("MmBackward0", Kind.OP),
        "MyFunction, seq = 8, op_id = 4": ("MyFunction", Kind.OP),
        "FSDP::pre_forward (blocks.3), op_id = 5": ("FSDP::pre_forward (blocks.3)", Kind.ANNOTATION),
        "enumerate(DataLoader)#_Iter.__next__, op_id = 6": ("enumerate(DataLoader)#_Iter.__next__", Kind.INPUT),
        "ncclAllReduce": ("ncclAllReduce", Kind.OTHER),
        "load, then crop": ("load, then crop", Kind.ANNOTATION),
    }
    others = [
        pushed("NCCL", end=None, eventType=75, domainId=1),
        pushed(None, textId="Broadcast", domainId=1),
        pushed("a mark", end=None, eventType=34),
        pushed("never popped", end=None),
    ]
    trace = read(ranges=[*map(pushed, texts), *others])
    assert (set(trace.ops), trace.untimed_on_host) == ({*texts.values(), ("Broadcast", Kind.OTHER)}, 0)


def test_numbers_in_names_make_few_ops(read, monkeypatch):
    monkeypatch.setattr(nvtx, "_MOST_ALIKE", 3)
    names = ["layer 1", "layer 2", *(f"request {number} at {number * 4099:#x}" for number in range(9))]
    trace = read(ranges=[pushed(name) for name in names])
    assert trace.names == {"layer 1", "layer 2", "request N at N"}
    assert trace.lanes[0].ops.tolist() == [0, 1, *[2] * 9]


@pytest.mark.parametrize(
    ("name", "count", "length", "is_step"),
    [
        ("ProfilerStep#{}, op_id = 1", 1, 10, True),
        *((name, 3, 10, True) for name in ("step {}", "iteration_{}", "train_step", "Iter #{}")),
        ("step", 3, 95, True),
        ("step", 3, 10, False),
        ("train_step", 1, 95, False),
        *((name, 3, 95, False) for name in ("Optimizer.step#Adam.step", "optimizer_step", "epoch {}", "step_size")),
    ],
)
def test_which_ranges_are_steps(read, name, count, length, is_step):
    times = [(100 * number, 100 * number + length) for number in range(1, count + 1)]
    trace = read(ranges=[pushed(name.format(start), start, end) for start, end in times])
    assert (trace.steps, bool(trace.lanes)) == (times if is_step else [], not is_step)


def test_steps_are_those_of_one_process_that_used_a_gpu(read):
    ranges = [pushed("train_step", at + process, at + 50, process) for process in (1, 2, 3) for at in (100, 200)]
    trace = read(ranges=ranges, kernels=[kernel(process=2), kernel(process=3)])
    assert trace.steps == [(102, 150), (202, 250)]


@pytest.mark.parametrize("times", [(0, 0), (0, 9), (None, None), (10**11, 5), (10**11, 2**63 - 1), (-(2**63), 10**11)])
def test_an_impossible_time_costs_only_its_event(read, times):
    good = [(10**11 + start, 10**11 + start + 5) for start in (0, 10, 20)]
    trace = read(
        kernels=[kernel("k", *span) for span in (times, *good)],
        calls=[call("cudaFree", start=start, end=end) for start, end in (times, *good)],
    )
    assert (trace.untimed_on_device, trace.untimed_on_host) == (1, 1)
    assert [len(lane.starts) for lane in trace.lanes] == [3, 3]


def test_only_diagnostics_about_lost_work_are_kept(read):
    lost = "Not all CUDA events might have been collected."
    lines = [
        (1, 1, "Number of CUDA events collected: \t7."),
        (1, 2, "Not all NVTX events might have been collected."),
        (2, 2, "No CUDA events collected. Does the process use CUDA?"),
        (2, 2, f"In a helper: {lost}"),
        *[(1, 2, lost)] * 2,
    ]
    rows = [{"globalPid": global_id(process), "severity": level, "text": text} for process, level, text in lines]
    assert read(kernels=[kernel()], diagnostics=rows).profiler_errors == [lost]


@pytest.mark.parametrize(
    ("tables", "framework"),
    [
        ({"ranges": [pushed("aten::mm, op_id = 1")]}, "torch"),
        ({"kernels": [kernel("void at::native::reduce_kernel<512>()")]}, "torch"),
        ({"ranges": [pushed("XlaModule:#hlo_module=jit_train,program_id=3#")]}, "jax"),
        ({"kernels": [kernel("void tensorflow::BiasNHWCKernel<float>()")]}, "tensorflow"),
        ({"kernels": [kernel()]}, None),
    ],
)
def test_the_framework_is_known_by_its_names(read, tables, framework):
    trace = read(**tables)
    claims = [name for name, profiler in profilers.backends().items() if profiler.recognise(trace.format, trace.names)]
    assert claims == ([framework] if framework else [])


def test_nothing_is_written_whatever_the_path(tmp_path):
    folder = tmp_path / ("a b#c%41é" if os.name == "nt" else "a b#c%41é?mode=rw")
    folder.mkdir()
    # In this mode even a reader makes two files beside the database.
    path = change(export(folder / "report.sqlite", kernels=[kernel()]), "PRAGMA journal_mode = WAL")
    before, listings = path.read_bytes(), []
    folder.chmod(0o555)
    try:
        assert nsight.read(path, lambda share: listings.append(os.listdir(folder))).devices == ["GPU 0"]
    finally:
        folder.chmod(0o755)
    assert (listings, path.read_bytes()) == ([["report.sqlite"]], before)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("DROP TABLE {kernels}", "not one that Nsight Systems exported"),
        ("ALTER TABLE StringIds RENAME TO StringTable", "nvprof"),
        ("DELETE FROM {kernels}", "no CUDA or NVTX events"),
        ("CREATE TABLE {copies} (bytes)", "has no times"),
        (
            "CREATE VIEW {ranges} AS WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT * FROM n",
            "view",
        ),
        ("DROP TABLE StringIds; CREATE VIEW StringIds AS SELECT 1", "view"),
    ],
)
def test_other_databases(tmp_path, script, message):
    with pytest.raises(ValueError, match=f"^is .*{message}"):
        read_file(change(export(tmp_path / "report.sqlite", kernels=[kernel()]), script.format(**TABLES)))


def test_damaged_files(tmp_path):
    path = export(tmp_path / "report.sqlite", kernels=[kernel()] * 500)
    whole = path.read_bytes()
    for content in (whole[:50], whole[:5000], whole[:-1], whole[:4096] + b"\xff" * (len(whole) - 4096)):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="is cut short or damaged"):
            read_file(path)


def test_too_many_events_are_refused_with_the_way_out(read, monkeypatch):
    monkeypatch.setattr(nsight, "MOST_EVENTS", 3)
    with pytest.raises(ValueError, match=r"limit of 3 events.*nsys export .*--times"):
        read(kernels=[kernel()] * 2, ranges=[pushed("a")] * 2)


def test_tensorboard_points_to_nsight_systems(tmp_path, capsys):
    ipygpu.load_profile(export(tmp_path / "report.sqlite", kernels=[kernel()])).tensorboard()
    assert "Open its .nsys-rep in Nsight Systems" in " ".join(capsys.readouterr().out.split())
