"""Files that are given as memory snapshots: packed, damaged, of another kind, or made to do harm."""

import bz2
import copyreg
import gzip
import io
import json
import lzma
import os
import pickle
import struct
import tracemalloc
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ipygpu
from ipygpu.gpumem.snapshots import plain_pickle
from tests.support.captures import kineto, torch_steps
from tests.support.properties import untimed
from tests.support.snapshots import MIB, segment, stack, training, write

GOOD = pickle.dumps(training(), 4)
PEAK = 384 * MIB
HEADER = b"\x80\x04"


def refusal(path):
    with pytest.raises(ipygpu.IpygpuError) as caught:
        ipygpu.load_snapshot(path)
    return str(caught.value).replace(str(path), "FILE")


def zipped(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, GOOD)
    return content.getvalue()


def text(value):
    return b"X" + struct.pack("<I", len(value.encode())) + value.encode()


READABLE = {
    **{f"protocol {number}": pickle.dumps(training(), number) for number in range(6)},
    "gzip": gzip.compress(GOOD),
    "gzip in two parts": gzip.compress(GOOD[:99]) + gzip.compress(GOOD[99:]),
    "padded": GOOD + b"\0\0\n",
    "json": json.dumps(training(), indent=2).encode(),
    "json from PowerShell": json.dumps(training()).encode("utf-16"),
}
OTHERS = {
    "empty": (b"", "FILE is empty."),
    "cut gzip": (gzip.compress(GOOD)[:-20], "can't be unpacked: it is cut short"),
    "cut json": (READABLE["json"][:-20], "JSON that is cut short"),
    "damaged": (GOOD[:200] + b"\xff" * 50 + GOOD[250:], "FILE is damaged."),
    "two in one": (GOOD + GOOD, "several pickles"),
    "gzip twice": (gzip.compress(gzip.compress(GOOD)), "Unpack it once"),
    "zip": (zipped("a.pickle"), "a zip archive. Unpack it"),
    "bzip2": (bz2.compress(GOOD), "a bzip2 archive"),
    "xz": (lzma.compress(GOOD, preset=0), "an xz archive"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 7\n", "git lfs pull"),
    "web page": (b"\n<!DOCTYPE html>\n<html>", "download the raw file"),
    "checkpoint": (zipped("model/data.pkl"), "from torch.save"),
    "old checkpoint": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "from torch.save"),
    "trace": (kineto(torch_steps(waiting=7, computing=2)), "`ipygpu profile PATH`"),
    "packed trace": (gzip.compress(kineto(torch_steps(waiting=7, computing=2))), "`%gpuprofile PATH`"),
    "trace with other keys first": (json.dumps({"a": " " * 5000, "traceEvents": []}).encode(), "a profiler's capture"),
    "xplane": (b"\x0a\x20\x12\x09/host:CPU", "`ipygpu profile PATH`"),
    "table": (b"cell,bytes\n1,2\n", "FILE is not a PyTorch memory snapshot."),
    "sentence": (b"Nothing to see.\n", "FILE is not a PyTorch memory snapshot."),
    "other data": (pickle.dumps({"loss": 1}), "has other data"),
    "other segments": (pickle.dumps({"segments": [{"start": 0.0, "text": "Hello"}]}), "has other data"),
}


@pytest.mark.parametrize("name", READABLE)
def test_it_is_read(tmp_path, name):
    assert ipygpu.load_snapshot(write(tmp_path / "a", READABLE[name])).peak.bytes == PEAK


@pytest.mark.parametrize("name", OTHERS)
def test_it_is_named_for_what_it_is(tmp_path, name):
    content, expected = OTHERS[name]
    assert expected in refusal(write(tmp_path / "a.pickle", content))


def test_a_cut_anywhere_is_called_a_cut(tmp_path):
    for end in range(2, len(GOOD)):
        assert "is cut short" in refusal(write(tmp_path / "a", GOOD[:end]))


def test_a_folder(tmp_path):
    write(tmp_path / "model.pt", zipped("model/data.pkl"))
    assert "no memory snapshot in it" in refusal(tmp_path)
    only = write(tmp_path / "rank0.pickle.gz", gzip.compress(GOOD))
    assert ipygpu.load_snapshot(tmp_path).path == only
    write(tmp_path / "rank1.pickle", training()["segments"])
    assert "2 memory snapshots: rank0.pickle.gz and rank1.pickle. Give the path of one." in refusal(tmp_path)


@pytest.mark.parametrize("path", ["", None, b"a.pickle", "a\0b"])
def test_what_is_not_a_path(path):
    with pytest.raises(ipygpu.IpygpuError, match="Give the path"):
        ipygpu.load_snapshot(path)


@pytest.mark.skipif(os.name == "nt", reason="needs a named pipe and a symbolic link")
def test_what_is_not_a_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "not a regular file" in refusal(tmp_path / "pipe")
    (tmp_path / "link").symlink_to(".git/annex/objects/Xx/key")
    assert "git annex get" in refusal(tmp_path / "link")
    assert "no memory snapshot in it" in refusal(tmp_path)


class Marker:
    """Unpickling it makes a folder."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_call_is_refused(tmp_path, protocol, pack):
    content = pickle.dumps(training() | {"more": Marker(tmp_path / "marker")}, protocol)
    message = refusal(write(tmp_path / "a", pack(content)))
    assert f"would import '{os.mkdir.__module__}.mkdir'" in message
    assert not (tmp_path / "marker").exists()
    pickle.loads(content)
    assert (tmp_path / "marker").exists(), "plain pickle does run it"


def test_a_module_is_not_imported(tmp_path, monkeypatch):
    (tmp_path / "leaves_a_marker.py").write_text("open(__file__ + '.marker', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    for content in (b"cleaves_a_marker\nopen\n.", b"(ileaves_a_marker\nopen\n."):
        assert "would import 'leaves_a_marker.open'" in refusal(write(tmp_path / "a", content))
    assert not list(tmp_path.glob("*.marker"))


def test_an_extension_code_is_refused_even_if_python_has_looked_it_up_before(tmp_path):
    """Python's unpicklers then take the function from a cache, and don't ask `find_class`."""
    copyreg.add_extension(os.mkdir.__module__, "mkdir", 240)
    try:
        assert pickle.loads(HEADER + b"\x82\xf0.") is os.mkdir
        content = HEADER + b"\x82\xf0" + text(str(tmp_path / "marker")) + b"\x85R."
        assert "by an extension code" in refusal(write(tmp_path / "a", content))
    finally:
        copyreg.remove_extension(os.mkdir.__module__, "mkdir", 240)
    assert not (tmp_path / "marker").exists()


@pytest.mark.parametrize(
    ("instructions", "effect"),
    [
        (b"])R", "call a function"),
        (b"}}b", "set an object's state"),
        (b"])\x81", "call a class"),
        (b"])}\x92", "call a class"),
        (b"(]o", "call a class"),
        (b"NQ", "persistent ID"),
        (b"P1\n", "persistent ID"),
        (b"\x97", "a buffer from outside"),
        (b"\x8a\x10" + b"\1" * 16, "more than 64 bits"),
    ],
)
def test_each_instruction_that_is_not_plain_data_is_named(tmp_path, instructions, effect):
    assert effect in refusal(write(tmp_path / "a", HEADER + instructions + b"."))


def doubled(times):
    return b"N\x85" + b"2\x86" * times


ODD = {
    "a huge memo index": b"Nr" + struct.pack("<I", 2**26),
    "a huge memo index in text": b"Np67108864\n",
    # An unpickler that went by the frame would skip the number's first bytes, and land inside the string.
    "a memo index behind a short frame": (
        b"\x95" + struct.pack("<Q", 4) + b"J\0\0\0" + b"\0\x8c\x07\0Nr" + struct.pack("<I", 2**26)
    ),
    "a long string": b"X" + struct.pack("<I", 2**30),
    "long bytes": b"\x8e" + struct.pack("<Q", 2**30),
    "a long bytearray": b"\x96" + struct.pack("<Q", 2**30),
    "a long integer": b"\x8b" + struct.pack("<I", 2**30),
    "a long frame": b"\x95" + struct.pack("<Q", 2**62) + b"N",
    "a deep list": b"]" * 100_000 + b"a" * 99_999,
    "a deep tuple as a key": b"}N" + b"\x85" * 100_000 + b"Ns",
    "a tuple of 2**200 items as a key": b"}" + doubled(200) + b"Ns",
    "the same in a set": b"(" + doubled(200) + b"\x91",
}


@pytest.mark.parametrize("name", ODD)
def test_a_small_odd_file_takes_little_memory(tmp_path, name):
    path = write(tmp_path / "a", HEADER + ODD[name] + b".")
    refusal(write(tmp_path / "for the imports", HEADER + b"N."))
    tracemalloc.start()
    try:
        assert refusal(path).startswith("FILE ")
        assert tracemalloc.get_traced_memory()[1] < 32 * MIB
    finally:
        tracemalloc.stop()


def test_deep_json(tmp_path):
    assert "damaged" in refusal(write(tmp_path / "a", b'{"segments":' + b"[" * 100_000))


def test_one_list_that_is_referred_to_many_times(tmp_path):
    one = segment(0, 512, "active_allocated", [])
    blocks = [dict(one["blocks"][0]) for _ in range(20_000)]
    events = [{"action": "snapshot"} for _ in range(20_000)]
    for snapshot in (
        {"segments": [one] * 1_000_000},
        {"segments": [one | {"blocks": blocks} for _ in range(20_000)]},
        {"segments": [], "device_traces": [events] * 1_000_000},
    ):
        assert "appears more than once" in refusal(write(tmp_path / "a", snapshot))


def test_one_long_stack_that_many_events_share(tmp_path):
    frames = stack(("/torch/" * 100_000 + "a.py", 1, "f" * 100_000)) * 1_000_000
    events = [{"action": "alloc", "addr": 512 * number, "size": 8, "frames": frames} for number in range(20_000)]
    snapshot = ipygpu.load_snapshot(write(tmp_path / "a", {"segments": [], "device_traces": [events]}))
    assert snapshot.peak.bytes == 160_000
    assert len(repr(snapshot)) < 5000


@pytest.mark.skipif(os.name == "nt", reason="needs a sparse file")
def test_the_limits(tmp_path):
    with write(tmp_path / "a", GOOD).open("ab") as file:
        file.truncate(2**31 + 1)
    assert "past the limit of 2.0 GiB. Record fewer events" in refusal(tmp_path / "a")
    assert "over 300 times its size" in refusal(write(tmp_path / "a", gzip.compress(HEADER + b"}" * 2**24)))


def places(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def opens_or_is_refused(path):
    with suppress(ipygpu.IpygpuError):
        snapshot = ipygpu.load_snapshot(path)
        found = json.loads(json.dumps(snapshot.to_dict(), allow_nan=False))
        assert all(type(size) is int and size >= 0 for peak in found["peaks"] for size in peak["roles"].values())
        assert snapshot.summary.split()[0] in repr(snapshot)
        assert snapshot.to_html()


@pytest.mark.parametrize("wrong", [None, -1, 0, 2**63, float("nan"), "7", b"7", [], [[]], {}, {"a": 1}, ...], ids=repr)
def test_any_value_may_be_wrong_or_missing(tmp_path, wrong):
    for number in range(len(list(places(training())))):
        snapshot = training()
        holder, key = list(places(snapshot))[number]
        if wrong is ...:
            del holder[key]
        else:
            holder[key] = wrong
        opens_or_is_refused(write(tmp_path / "a", snapshot))


def test_a_wrong_value_is_named(tmp_path):
    snapshot = training()
    snapshot["device_traces"][0][1]["size"] = "64"
    assert (
        refusal(write(tmp_path / "a", snapshot)) == "FILE is a damaged memory snapshot: an event has no valid 'size'."
    )


@settings(untimed, max_examples=500)
@given(st.dictionaries(st.integers(0, len(GOOD) - 1), st.integers(0, 255), min_size=1, max_size=3))
def test_any_byte_may_be_wrong(tmp_path, changes):
    content = bytes(changes.get(place, byte) for place, byte in enumerate(GOOD))
    opens_or_is_refused(write(tmp_path / "a", content))


SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats(allow_nan=False) | st.text()


@settings(untimed, max_examples=50)
@given(st.recursive(SCALARS, lambda part: st.lists(part) | st.dictionaries(st.text(), part)), st.integers(0, 5))
def test_plain_data_is_read_as_pickle_reads_it(data, protocol):
    content = pickle.dumps(data, protocol)
    assert plain_pickle.load(content) == (data, len(content))
