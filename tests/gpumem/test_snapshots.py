"""Opening a memory snapshot with no framework: the function, the command, the magic, and older layouts."""

import gc
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import ipygpu
from tests.support.lab import codes
from tests.support.snapshots import MIB, segment, stack, training, write

ROLES = {"activations": 256 * MIB, "weights": 64 * MIB, "gradients": 64 * MIB}


def roles(found):
    return {role: size for role, size in found["peak"]["roles"].items() if size}


def command(*arguments, **options):
    argv = [sys.executable, "-X", "utf8", "-m", "ipygpu", "memory", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, encoding="utf-8", check=False, **options)


@pytest.fixture
def opened(tmp_path):
    return lambda content: ipygpu.load_snapshot(write(tmp_path / "a.pickle", content))


def test_the_function(opened):
    snapshot = opened(training())
    found = snapshot.to_dict()
    assert isinstance(snapshot, ipygpu.Snapshot)
    assert "cuda:0 held 384 MiB, and 256 MiB of that was activations" in snapshot.summary
    assert (snapshot.peak.bytes, found["peak"]["bytes"], found["peak"]["device"]) == (384 * MIB, 384 * MIB, "cuda:0")
    assert (roles(found), found["peaks"], found["peak"]["is_exact"]) == (ROLES, [found["peak"]], True)
    assert found["peak"]["lines"] == [
        {"file": "/home/ada/train.py", "line": 12, "function": "forward", "bytes": 256 * MIB},
        {"file": "/home/ada/train.py", "line": 4, "function": "<module>", "bytes": 64 * MIB},
        {"file": None, "line": None, "function": None, "bytes": 64 * MIB},
    ]
    assert [finding.code for finding in snapshot.findings] == codes(found) == ["activations-dominate"]
    assert gc.isenabled()


def test_the_command(tmp_path):
    path = write(tmp_path / "it's a.pickle", training())
    text, as_json, page = (command(path, *flag) for flag in ((), ["--json"], ["--html"]))
    assert [done.returncode for done in (text, as_json, page)] == [0, 0, 0]
    assert "train.py:12, in forward" in text.stdout
    assert json.loads(as_json.stdout) == ipygpu.load_snapshot(path).to_dict()
    assert "image/svg+xml" in page.stdout
    missing = command(tmp_path / "none.pickle")
    assert (missing.returncode, missing.stdout, missing.stderr.count("\n")) == (2, "", 1)
    assert "none.pickle can't be read" in missing.stderr


def test_the_magic(plain_kernel, shared_lab):
    write(shared_lab.home / "my run.pickle", training())
    cell = plain_kernel.run("%gpumem '~/my run.pickle'  # from the cluster")
    assert "256 MiB of that was activations" in cell.text
    assert "image/svg+xml" in cell.displays[-1]["text/html"]
    plain_kernel.run("name = 'my run'")
    assert roles(plain_kernel.json('%gpumem "~/{name}.pickle"')) == ROLES
    refusal = plain_kernel.run("%gpumem none.pickle", ok=False).stream("stderr")
    assert "can't be read" in refusal
    assert "Traceback" not in refusal
    assert not plain_kernel.value("'torch' in __import__('sys').modules")


def test_frames_from_windows(opened):
    snapshot = opened(training(r"C:\Users\ada\train.py", r"C:\env\Lib\site-packages\torch"))
    assert roles(snapshot.to_dict()) == ROLES
    assert snapshot.peak.lines[0].file == r"C:\Users\ada\train.py"
    assert " train.py:12, in forward" in repr(snapshot)


def test_a_name_in_the_file_is_shown_as_text(opened):
    snapshot = opened(training("/home/<img src=x>\x1b[2J.py"))
    assert "&lt;img src=x&gt;" in snapshot.to_html()
    assert "\x1b" not in repr(snapshot)


def in_the_old_layout(snapshot, *, has_requested_size):
    """Before 2.1, a block had a history in place of its frames, and an event had no time."""
    for block in (block for one in snapshot["segments"] for block in one["blocks"]):
        latest = {"addr": block.pop("address"), "real_size": block["size"] - 100, "frames": block.pop("frames")}
        block["history"] = [latest, {"addr": 0, "real_size": 1, "frames": stack(("old.py", 1, "f"))}]
        block["requested_size"] = latest["real_size"]
        if not has_requested_size:
            del block["requested_size"]
    trace = snapshot["device_traces"][0]
    for event in trace:
        del event["time_us"]
        if event["action"].startswith("free"):
            event["frames"] = trace[3]["frames"]  # those of its allocation
    return snapshot


def test_the_layout_of_2_0(opened):
    assert roles(opened(in_the_old_layout(training(), has_requested_size=True)).to_dict()) == ROLES


def test_the_layout_of_1_13(opened):
    found = opened(in_the_old_layout(training(), has_requested_size=False)["segments"]).to_dict()
    assert (found["peak"]["bytes"], found["peak"]["rounding"]) == (128 * MIB - 200, 200)
    assert [(line["line"], line["bytes"]) for line in found["peak"]["lines"]] == [(4, 64 * MIB - 100)]
    assert codes(found) == ["snapshot-no-history"]


def test_without_a_history_nothing_is_called_a_peak(opened):
    snapshot = opened(training()["segments"])
    assert snapshot.summary == "cuda:0 held 128 MiB when the snapshot was written. Its peak was not recorded."
    assert (snapshot.to_dict()["peak"]["has_history"], snapshot.peak.is_exact) == (False, False)
    assert "the peak" not in repr(snapshot)
    assert "_record_memory_history()" in snapshot.findings[0].fix.text


@pytest.mark.parametrize("segments", [[], [segment(0, MIB, "inactive", [])]])
def test_nothing_in_use(opened, segments):
    snapshot = opened({"segments": segments, "device_traces": [[], []]})
    assert (snapshot.peak, snapshot.to_dict()["peak"], snapshot.findings) == (None, None, ())
    assert "No GPU memory was in use" in snapshot.to_html()


def test_events_and_keys_of_a_later_release_are_passed_over(opened):
    snapshot = training() | {"shape": (8, ("a", {1, 2})), "notes": b"\0"}
    snapshot["device_traces"][0].insert(4, {"action": "something new", "size": None})
    assert roles(opened(snapshot).to_dict()) == ROLES


def test_a_lost_free_does_not_raise_the_peak(opened):
    snapshot = training()
    trace = snapshot["device_traces"][0]
    trace.insert(4, dict(trace[3]))
    found = opened(snapshot)
    assert (found.peak.bytes, found.peak.is_exact) == (384 * MIB, False)


@pytest.mark.parametrize(
    ("name", "peak", "lines"),
    [
        ("vanilla", 1_048_584_196, [(None, 524_288_000), (10, 262_144_002), (6, 262_144_000)]),
        ("liger", 262_163_464, []),
    ],
)
def test_public_snapshots_from_a_real_gpu(name, peak, lines):
    if not os.environ.get("IPYGPU_TRACES"):
        pytest.skip("set IPYGPU_TRACES to a folder with the public captures (see CONTRIBUTING.md)")
    found = ipygpu.load_snapshot(Path(os.environ["IPYGPU_TRACES"], f"mem_ce_{name}.pickle")).to_dict()["peak"]
    assert (found["bytes"], sum(found["roles"].values()), found["is_exact"]) == (peak, peak, True)
    assert [(line["line"], line["bytes"]) for line in found["lines"][: len(lines)]] == lines
    assert any(str(line["file"]).endswith(f"/profile_{name}_ce.py") for line in found["lines"][:2])
