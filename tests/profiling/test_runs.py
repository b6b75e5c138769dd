"""Which files of a folder make its newest run."""

import gzip
import json
import os
import random
import sqlite3
from contextlib import closing

import pytest

from ipygpu.errors import IpygpuError
from ipygpu.profiling.traces import runs
from ipygpu.system import unpacking
from tests.support.captures import _field, span, xplane

NOW = 1_700_000_000
QUARTER = 7_889_238
HOST = xplane({"/host:CPU": {"python": [("a:MatMul", 0, 10)]}})


def trace(rank=None, world=2, at=0, *, step=None, host=None, seconds=0.5, base=0, is_last=False, noise=0):
    """It begins `at` seconds from NOW or, with a base, from that. `is_last` puts the rank after the events."""
    start = (at if base else NOW + at) * 1e6 + 1
    events = [span("cpu_op", "aten::mm", start, 9), span("cpu_op", random.randbytes(noise).hex(), start, 9)]
    events += [] if step is None else [span("user_annotation", f"ProfilerStep#{step}", start, 99)]
    events.append({"name": "Record Window End", "ph": "i", "ts": start + seconds * 1e6})
    info = {} if rank is None else {"distributedInfo": {"rank": rank} | ({"world_size": world} if world else {})}
    first = {"schemaVersion": 1} | ({"host_name": host} if host else {}) | ({} if is_last else info)
    return json.dumps(first | {"traceEvents": events} | info | ({"baseTimeNanoseconds": base * 10**9} if base else {}))


def write(folder, files):
    """The later in `files`, the older its date."""
    for age, (name, content) in enumerate(files.items()):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        data = content.encode() if isinstance(content, str) else content
        path.write_bytes(gzip.compress(data, 1) if name.endswith(".gz") and data[:1] == b"{" else data)
        os.utime(path, (NOW - age, NOW - age))


def opened(folder):
    return {member.path.relative_to(folder).as_posix(): member.rank for member in runs.find(folder).members}


def cycles(name, rank, times, host=None):
    return {f"{name}{number}": trace(rank, at=at, step=5 * number, host=host) for number, at in enumerate(times)}


CASES = {
    "any name": (
        {"rank-0.json.gz": trace(0, 3), "trace_3.json": trace(1, 3), "bare": trace(2, 3).encode("utf-16")},
        {"rank-0.json.gz": 0, "trace_3.json": 1, "bare": 2},
    ),
    "cycles": (cycles("a", 0, [0, 1, 2]) | cycles("b", 1, [0, 1, 2]), {"a2": 0, "b2": 1}),
    "cycles, and clocks that differ": (cycles("a", 0, [0, 1, 2]) | cycles("b", 1, [-4, -3, -2]), {"a2": 0, "b2": 1}),
    "a rank lacks the last cycle": (cycles("a", 0, [0, 1, 2]) | cycles("b", 1, [0, 1]), {"a2": 0}),
    "and its clock is ahead": (cycles("a", 0, [0, 1, 2]) | cycles("b", 1, [4, 5]), {"a2": 0}),
    "a rank lacks the first cycle": (
        cycles("a", 0, [0, 1]) | {"b1": trace(1, at=-3, step=5)},
        {"a1": 0, "b1": 1},
    ),
    "a job that was started again lacks a rank": (
        cycles("a", 0, [0, 1]) | cycles("b", 1, [0, 1]) | cycles("c", 0, [4, 5]),
        {"c1": 0},
    ),
    "two runs": ({"a": trace(0), "b": trace(1), "c": trace(0, at=3), "d": trace(1, at=3)}, {"c": 0, "d": 1}),
    "two runs, and clocks that differ": (
        {"a": trace(0), "b": trace(1, at=-4), "c": trace(0, at=3), "d": trace(1, at=-1)},
        {"c": 0, "d": 1},
    ),
    "a smaller world": (
        {f"old{rank}": trace(rank, 4) for rank in range(4)} | {"a": trace(0, at=1), "b": trace(1, at=1)},
        {"a": 0, "b": 1},
    ),
    "the newer run lacks a rank": ({"a": trace(0), "b": trace(1), "c": trace(0, at=3)}, {"c": 0}),
    "each run lacks another rank": (
        {
            name: trace(rank, at=at, host="h")
            for name, rank, at in zip("abcd", (1, 0, 1, 0), (-1, 0, 0, 1), strict=True)
        },
        {"d": 0},
    ),
    "one file was written over": ({"rank1": trace(1), "rank0": trace(0, at=600)}, {"rank0": 0}),
    "soon after, on one host": ({"a": trace(1, host="h"), "b": trace(0, at=20, host="h")}, {"b": 0}),
    "a rank that began late": ({"a": trace(0, seconds=100), "b": trace(1, at=90)}, {"a": 0, "b": 1}),
    "a folder for each rank": (cycles("0/t", 0, [0, 1]) | cycles("1/t", 1, [0, 1]), {"0/t1": 0, "1/t1": 1}),
    "a folder for each node": (
        {f"n{rank // 2}/{rank}": trace(rank, 4) for rank in range(4)},
        {"n0/0": 0, "n0/1": 1, "n1/2": 2, "n1/3": 3},
    ),
    "experiments that ran at once": (
        {"x/0": trace(0, 3), "x/1": trace(1, 3, 2), "x/2": trace(2, 3), "y/0": trace(0, 3, 3), "y/1": trace(1, 3, 1)},
        {"y/0": 0, "y/1": 1},
    ),
    "a later base": (
        {f"old{rank}.gz": trace(rank, at=9e5, base=NOW, noise=150_000) for rank in range(2)}
        | {f"new{rank}.gz": trace(rank, at=5, base=NOW + QUARTER, noise=150_000) for rank in range(2)},
        {"new0.gz": 0, "new1.gz": 1},
    ),
    "the rank comes last": (
        {f"{rank}.gz": trace(rank, None, is_last=True, noise=150_000) for rank in range(2)},
        {"0.gz": 0, "1.gz": 1},
    ),
    "single processes": ({"rank0": trace(), "rank1": trace(at=9)}, {"rank0": None}),
    "that call themselves rank 0": (
        {"a": trace(0, None), "b": trace(0, None, 9), "c": trace(0, 1, 9)},
        {"a": None},
    ),
    "a single process before the ranks": ({"s": trace(at=-99), "a": trace(0), "b": trace(1)}, {"a": 0, "b": 1}),
    "and one after them": ({"a": trace(0), "b": trace(1), "s": trace(at=99)}, {"s": None}),
    "a rank that is cut short": (
        {"a": trace(0, at=7, base=NOW), "b": trace(1, at=7, base=NOW)[:-90]},
        {"a": 0, "b": 1},
    ),
    "before its first event": ({"a": trace(0), "b": trace(1)[:80]}, {"a": 0, "b": 1}),
    "ranks that are known by name alone": (
        {"r2.pt.trace.json": "", "r1.pt.trace.json.gz": b"\x1f\x8b", "r0.pt.trace.json": trace(0, 4), "r3.log": ""},
        {"r0.pt.trace.json": 0, "r1.pt.trace.json.gz": 1, "r2.pt.trace.json": 2},
    ),
    "but not from an older run": (
        {"r1.100": "", "r0.101": trace(0), "r0.200": trace(0, at=99)},
        {"r0.200": 0},
    ),
    "the one rank that is left": (
        {"h_72.1700000000002.pt.trace.json": "", "h_71.1700000000001.pt.trace.json": trace(1)},
        {"h_72.1700000000002.pt.trace.json": 0, "h_71.1700000000001.pt.trace.json": 1},
    ),
    "what macOS adds": (
        {"._a.pt.trace.json": b"\0\5\x16\7", "__MACOSX/b": trace(), "a.pt.trace.json": trace()},
        {"a.pt.trace.json": None},
    ),
    "other files": (
        {
            "config.json": '{"schemaVersion": 2, "rank": 1}',
            "notebook": json.dumps({"cells": [trace()]}),
            "host.trace.json.gz": json.dumps({"traceEvents": [{"ph": "X", "name": "a:MatMul", "ts": 1, "dur": 1}]}),
            "ipygpu-cell.json": "{}",
            "model.pt": b"PK\3\4",
            "optuna.db": b"SQLite format 3\0" + bytes(99),
            "capture": HOST,
        },
        {"capture": None},
    ),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_the_newest_run(tmp_path, files, expected):
    write(tmp_path, files)
    assert list(opened(tmp_path).items()) == list(expected.items())


def test_one_rank_of_many_says_so_in_a_folder_and_not_as_a_file(tmp_path):
    write(tmp_path, {"a": trace(3, 8, host="h")})
    assert runs.find(tmp_path) == runs.Run((runs.Member(tmp_path / "a", 3, "h"),), 8)
    assert runs.find(tmp_path / "a") == runs.Run((runs.Member(tmp_path / "a"),))


def test_large_ranks_are_not_unpacked(tmp_path, monkeypatch):
    write(tmp_path, {f"{rank}.gz": trace(rank, 4, 7, base=NOW, noise=300_000) for rank in range(4)})
    sizes, chunks = [], unpacking.chunks
    monkeypatch.setattr(unpacking, "chunks", lambda *how: (sizes.append(len(one)) or one for one in chunks(*how)))
    assert len(opened(tmp_path)) == 4
    assert sum(sizes) < 2 * 600_000


def test_the_hosts_of_one_folder_are_one_run(tmp_path):
    old, new = (f"plugins/profile/2025_01_0{day}_10_00_00" for day in (1, 2))
    files = {f"{old}/{name}.xplane.pb": HOST for name in "ab"} | {f"{new}/n7.xplane.pb": b""}
    write(tmp_path, files | {f"{new}/{name}.xplane.pb": HOST for name in ("n10", "n2")})
    members = runs.find(tmp_path).members
    assert [(member.rank, member.host) for member in members] == [(0, "n2"), (1, "n7"), (2, "n10")]


@pytest.mark.parametrize(("apart", "expected"), [(1, {"a": 0, "b": 1}), (600, {"a": None})])
def test_captures_that_were_collected_elsewhere_go_by_their_times(tmp_path, apart, expected):
    def began(seconds):
        name = _field(5, _field(1, 1) + _field(2, _field(2, "profile_start_time")))
        return HOST + _field(
            1, _field(2, "Task Environment") + name + _field(6, _field(1, 1) + _field(3, seconds * 10**9))
        )

    write(tmp_path, {"a": began(NOW), "b": began(NOW + apart)})
    assert opened(tmp_path) == expected


@pytest.mark.parametrize(
    ("starts", "expected"),
    [
        ({"b.sqlite": 60, "a.sqlite": 0}, {"b.sqlite": None}),
        ({"é #10": 60, "é #9": 61, "old": 0}, {"é #9": 0, "é #10": 1}),
        ({"rank4": 0, "rank6": 1}, {"rank4": 4, "rank6": 6}),
    ],
)
def test_nsights_exports_are_one_run_if_they_were_recorded_at_once(tmp_path, starts, expected):
    for name, start in starts.items():
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute("PRAGMA synchronous = OFF")
            database.execute(f"CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT {NOW + start}000000000 utcEpochNs")
    assert opened(tmp_path) == expected
    assert len(os.listdir(tmp_path)) == len(starts)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_pipes_and_loops_are_passed_over(tmp_path):
    os.mkfifo(tmp_path / "a.pt.trace.json")
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "self").symlink_to("self")
    with pytest.raises(IpygpuError, match="holds no"):
        runs.find(tmp_path)
