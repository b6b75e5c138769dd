"""Files that are packed or encoded in another way, and those that are only taken for a capture."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import shlex
import tarfile
import zipfile

import pytest

from ipygpu.errors import IpygpuError
from ipygpu.profiling.traces import files, runs
from ipygpu.system import unpacking
from tests.support.captures import kineto, torch_steps

GOOD = kineto(torch_steps(waiting=700, computing=200))
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 7\n"
SNAPSHOT = pickle.dumps({"segments": [], "device_traces": []})
REPORT = b"NVIDIA Tegra Profiler Report 2025@1@1@1v0."


def zipped(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, GOOD)
    return content.getvalue()


def tarred(layout):
    return tarfile.TarInfo("trace.json").tobuf(layout) + bytes(1024)


def refusal(path):
    with pytest.raises(IpygpuError) as caught:
        files.read(runs.find(path).members[0].path)
    return str(caught.value)


EXPLAINED_IN_A_FOLDER = [
    ("a.zip", zipped("trace.json"), "a zip archive. Unpack it"),
    ("a.tar", tarred(tarfile.GNU_FORMAT), "a tar archive"),
    ("a.tgz", gzip.compress(tarred(tarfile.PAX_FORMAT)), "a tar archive"),
    ("a.bz2", bz2.compress(GOOD), "a bzip2 archive"),
    ("a.xz", lzma.compress(GOOD, preset=0), "an xz archive"),
    ("a.zst", b"\x28\xb5\x2f\xfd\0", "a Zstandard archive"),
    ("a.7z", b"7z\xbc\xaf\x27\x1c\0", "a 7z archive"),
    ("a.gz.gz", gzip.compress(gzip.compress(GOOD)), "gzip twice"),
    ("rank-0.json.gz", POINTER, "git lfs pull"),
    ("a.nsys-rep", POINTER, "git lfs pull"),
    ("a.json", b"/annex/objects/SHA256E-s7--00.json\n", "git annex get"),
    ("b.json", b"../.git/annex/objects/Xx/Yy/SHA256E-s7--00.json", "git annex get"),
    ("a.pickle", SNAPSHOT, "memory snapshot, not a profiler's capture. Open it with `%gpumem PATH`"),
    ("report", REPORT, "nsys export --type sqlite"),
    ("a.qdrep", b"\1\2", "nsys export --type sqlite"),
]
OTHERS = [
    ("model.pt", zipped("model/data.pkl"), "checkpoint from torch.save"),
    ("old.pt", pickle.dumps(0x1950A86A20F9469CFC6C, 2), "checkpoint from torch.save"),
    ("a.pkl", pickle.dumps({"loss": 1}), "a Python pickle"),
    ("a.json", b"\n\n<!DOCTYPE html>\n<html>", "a web page"),
    ("events.out", bytes(12) + b"\x09" + bytes(8) + b"\x1a\x0dbrain.Event:2", "TensorBoard event file"),
    ("._a.pt.trace.json", b"\0\5\x16\7\0\2\0\0Mac OS X        ", "macOS"),
    ("a.sqlite.gz", gzip.compress(b"SQLite format 3\0"), "Unpack it"),
]


@pytest.mark.parametrize("case", EXPLAINED_IN_A_FOLDER + OTHERS, ids=lambda case: case[0])
def test_it_is_named_for_what_it_is(tmp_path, case):
    name, content, expected = case
    (tmp_path / name).write_bytes(content)
    message = refusal(tmp_path / name)
    assert expected in message
    assert "damaged" not in message.removeprefix(str(tmp_path))
    if case in EXPLAINED_IN_A_FOLDER:
        assert refusal(tmp_path) == message
    else:
        assert "holds no" in refusal(tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="needs a symbolic link, and quotes for sh")
def test_what_is_left_to_fetch_or_to_export(tmp_path):
    (tmp_path / "a.json").symlink_to(".git/annex/objects/Xx/key")
    assert "git annex get" in refusal(tmp_path)
    (report := tmp_path / "it's $1.nsys-rep").write_bytes(REPORT)
    # The options are those of https://docs.nvidia.com/drive/drive-os-5.2.3.0L/nsight-systems/nsys-exporter/overview.html
    export = ["nsys", "export", "--type", "sqlite", "--output", str(tmp_path / "it's $1.sqlite"), str(report)]
    assert shlex.split(refusal(tmp_path).split("`")[1]) == export


@pytest.mark.parametrize(
    "content",
    [
        *(GOOD.decode().encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-8-sig")),
        gzip.compress(GOOD.decode().encode("utf-16")),
        gzip.compress(GOOD[:99]) + bytes(3) + gzip.compress(GOOD[99:]) + bytes(9),
    ],
    ids=["utf-16", "little", "big", "marked", "packed utf-16", "two members"],
)
def test_it_is_read(tmp_path, content):
    (tmp_path / "a").write_bytes(content)
    assert len(files.read(runs.find(tmp_path).members[0].path).steps) == 4


@pytest.mark.parametrize(("most_kept", "passes"), [(len(GOOD), 1), (len(GOOD) - 1, 2)])
def test_only_a_very_large_file_is_unpacked_twice(tmp_path, monkeypatch, most_kept, passes):
    (tmp_path / "a").write_bytes(gzip.compress(GOOD))
    calls, chunks = [], unpacking.chunks
    monkeypatch.setattr(files, "_KEPT_UNMEASURED", most_kept)
    monkeypatch.setattr(unpacking, "chunks", lambda file, *size: calls.append(size) or chunks(file, *size))
    assert len(files.read(tmp_path / "a").steps) == 4
    assert calls.count(()) == passes
