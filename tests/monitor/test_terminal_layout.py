"""Fitting a sample to a window, for machines and windows too many to start. These also run on Windows."""

import json
import os
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from ipygpu.monitor import samples
from ipygpu.monitor.history import History
from ipygpu.monitor.samples import Owner, Sample
from ipygpu.monitor.terminal import layout, lines
from ipygpu.nvidia.nvml import Client, Gpu
from ipygpu.system.processes import Identity

GIB, NOW = 2**30, 1_800_000_000


def machine(*names_on_each, since=None, fresh=True, **readings):
    """Each name is a notebook that holds 1 GiB."""
    gpus, owners = [], {}
    for index, names in enumerate(names_on_each):
        pids = range(len(owners) + 1, len(owners) + 1 + len(names))
        owners |= {pid: Owner(name, None, str(pid), "idle", since) for pid, name in zip(pids, names, strict=True)}
        clients = tuple(Client(pid, GIB, graphics_only=False) for pid in pids)
        usual = {"name": "A100", "memory_used": len(names) * GIB, "memory_total": 80 * GIB, "utilization": 0}
        gpus.append(Gpu(str(index), f"GPU-{index}", clients=clients, **usual | readings))
    sample = Sample(NOW, "ok", gpus=tuple(gpus), identities={pid: Identity("python", lineage=(pid,)) for pid in owners})
    return {"fresh": fresh, **samples.to_dict(sample, owners)}


def drawn(sample, width=80, height=24, encoding="utf-8"):
    found = layout.fitted(sample, History(), layout.Window(width, height, encoding), layout.Footer("q quits", "a.csv"))
    return ["".join(text for text, _ in line) for line in found]


@settings(deadline=None, max_examples=150)
@given(
    st.lists(st.lists(st.text(max_size=70), max_size=5), max_size=12),
    st.integers(1, 150),
    st.integers(1, 50),
    st.sampled_from(["utf-8", "ascii", "cp437", "cp1252"]),
)
def test_anything_fits_any_window(names, width, height, encoding):
    rows = drawn(machine(*names, since=NOW - 5), width, height, encoding)
    assert len(rows) == height
    assert max(map(cell_len, rows)) <= width
    assert not re.search("[\x00-\x1f\x7f-\x9f]", "".join(rows))
    "".join(rows).encode(encoding)


@pytest.mark.parametrize("height", [8, 12, 18, 24, 40])
@pytest.mark.parametrize("counts", [[60], [3] * 8, [30, 1, 1, 0], [2] * 16])
def test_each_holder_is_named_or_counted(counts, height):
    names = [[f"n{gpu}x{number}" for number in range(count)] for gpu, count in enumerate(counts)]
    *rows, footer = drawn(machine(*names), height=height)
    shown = sum(bool(re.match(r"\d+ +(■|free)", row)) for row in rows)
    if shown < len(counts):
        assert re.search(rf"No room for GPUs? {shown}\b", footer)
    left_out = sum(map(int, re.findall(r"\+(\d+) more", "\n".join(rows))))
    assert len(re.findall(r"n\d+x\d+", "\n".join(rows))) + left_out == sum(counts[:shown])
    assert (f" {left_out} holder" in footer) == bool(left_out)


def test_eight_gpus_with_two_holders_each_are_all_named():
    names = [[f"train-{gpu}.ipynb", f"notes-{gpu}.ipynb"] for gpu in range(8)]
    text = "\n".join(drawn(machine(*names, since=NOW - 3 * 3600 - 5)))
    assert all(name in text for own in names for name in own)
    assert "idle for 3 h" in text
    assert "No room" not in text


@pytest.mark.parametrize("place", [0, 10, 30, 50, 70, 90, 100])
def test_long_names_stay_distinct_wherever_they_differ(place):
    names = [f"{'a' * place}{mark}{'b' * (100 - place)}" for mark in "123"]
    short = {lines.shortened(name, 30, names) for name in names}
    assert len(short) == 3
    assert max(map(cell_len, short)) <= 30


def test_old_readings_call_no_gpu_free():
    assert "free" in "".join(drawn(machine([], [])))
    text = "\n".join(drawn(machine([], [], fresh=False)))
    assert text.startswith("OLD readings")
    assert "free" not in text


def test_a_reading_that_the_driver_withholds_is_not_zero():
    row = next(row for row in drawn(machine([], memory_used=None, utilization=None)) if row.startswith("0 "))
    assert row.split() == ["0", "?", "?", "?", "?"]


def test_the_command_needs_no_driver_for_its_demo(tmp_path):
    def watch(*options):
        command = [sys.executable, "-m", "ipygpu", "watch", "--demo", "--once", *options]
        return subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, check=True)

    assert re.match(rb"SIMULATED.*##.*simulated training job", watch().stdout, re.DOTALL)
    assert json.loads(watch("--json", "--log", str(tmp_path / "gpu.csv")).stdout)["simulated"]
    assert "simulated training job" in (tmp_path / "gpu.csv").read_text("utf-8")
