"""Logging and plotting in real kernels."""

import json
import os
import signal
import sys

import pytest

from tests.monitor.fixtures.logs import gpu, rows, sample, told, training, write
from tests.support.servers import Scenario, until

PLOTLY = "application/vnd.plotly.v1+json"
THREADS = "[thread.name for thread in __import__('threading').enumerate() if thread.name.startswith('ipygpu')]"
WATCHER = "ipygpu.session.current().watcher"


@pytest.fixture
def start(lab):
    def start(**variables):
        kernel = lab.kernel("python3", JPY_SESSION_NAME="work/train.ipynb", **variables)
        kernel.run("%load_ext ipygpu\nimport ctypes, ipygpu, os, time")
        return kernel

    return start


def wait_for_more(path, number=1):
    before = len(rows(path))
    until(lambda: len(rows(path)) >= before + number)


def test_a_kernel_that_is_killed_leaves_who_held_what_and_the_cell(lab, start):
    Scenario(lab, "count=2;gpu0.procs=self:6144;gpu0.used_mib=6144")
    kernel, path = start(), lab.home / "gpu.csv"
    kernel.run("ctypes.CDLL('libcuda.so.1')\n%gpuwatch --log ~/gpu.csv")
    kernel.run("%%capture\npass")
    kernel.run("a b", ok=False)
    kernel.run("")
    kernel.run("%cd ..\nassert ipygpu.watch().to_dict()['devices'][0]['holders'][0]['cell'] == 5")
    kernel._client.execute("time.sleep(600)")  # cell 6
    until(lambda: any(row["gpu"] and row["cell"] == "6" for row in rows(path)))
    os.kill(kernel.pid, signal.SIGKILL)

    name, written = f"train.ipynb ({kernel.pid})", rows(path)
    assert [row["cell"] for row in written if row["status"] == "cell-start"] == ["2", "3", "4", "5", "6"]
    assert [(row["gpu"], row["kernel"], row["cell"], row["holders"], row["source"]) for row in written[-2:]] == [
        ("GPU 0", name, "6", f"{name}: 6144 MiB in cell 6", "measured"),
        ("GPU 1", name, "6", "", "measured"),
    ]
    shown = lab.run(sys.executable, "-m", "IPython", "--ext", "ipygpu", "-c", "%gpuwatch ~/gpu.csv").stdout
    assert f"during cell 6 of {name}." in " ".join(shown.split())


def test_a_cell_that_crashes_before_any_sample_is_named(lab):
    """The script's own wait ends only when the row is there, so a slow disk can't fail the test."""
    script = """
from IPython import InteractiveShell
shell = InteractiveShell.instance()
crash = "import os\\nwhile b',3,,cell-start' not in open('gpu.csv', 'rb').read(): pass\\nos.kill(os.getpid(), 9)"
for cell in ("%load_ext ipygpu", "%gpuwatch --log gpu.csv", crash):
    shell.run_cell(cell, store_history=True)
"""
    assert lab.run("timeout", 100, sys.executable, "-c", script).returncode in (-9, 137)
    assert "cell 3 of ipython (" in told(lab.work / "gpu.csv").partition("The log ends")[2]


def test_it_goes_on_while_the_panel_is_paused_and_silent_and_through_a_stall(lab, start):
    scenario, kernel, path = Scenario(lab, "used_mib=1024"), start(), lab.work / "gpu.csv"
    kernel.run("%config GpuMagics.quiet_after = 0.5\n%gpuwatch --no-widget --log gpu.csv")
    kernel.wait_for(lambda message: "Paused while the kernel is idle" in str(message["content"]))
    wait_for_more(path, 2)
    assert (rows(path)[-1]["memory_used_mib"], rows(path)[-1]["cell"]) == ("1024", "")
    scenario.set("hang=1")
    until(lambda: [row["status"] for row in rows(path)[-2:]] == ["stalled"] * 2)
    stalled = rows(path)[-1]
    assert (stalled["memory_used_mib"], bool(stalled["host_memory_used_mib"])) == ("", True)
    scenario.set("used_mib=2048")
    until(lambda: rows(path)[-1]["memory_used_mib"] == "2048")
    assert not kernel.has_more_to_say()
    kernel._client.execute("time.sleep(600)")
    kernel.wait_for(lambda message: "2.0 GiB" in str(message["content"]) and "Paused" not in str(message["content"]))


def test_a_paused_panel_says_when_its_log_fails(lab, start):
    kernel, folder = start(), lab.work / "logs"
    folder.mkdir()
    kernel.run("%config GpuMagics.quiet_after = 0.5\n%gpuwatch --no-widget --log logs/gpu.csv")
    kernel.wait_for(lambda message: "The log goes on" in str(message["content"]))
    folder.rename(lab.work / "moved")
    kernel.wait_for(lambda message: "folder does not exist" in str(message["content"]))


def test_only_log_off_or_another_log_ends_it(lab, start):
    kernel, first, second = start(), lab.work / "a.csv", lab.work / "logs/b c.csv"
    second.parent.mkdir()
    kernel.run("%gpuwatch --log a.csv\n%gpuwatch --log a.csv\n%gpuwatch\nipygpu.watch().figure()")
    assert "this would end that" in kernel.run("%gpuwatch --demo", ok=False).reply["evalue"]
    assert "is a folder" in kernel.run("%gpuwatch --demo --log logs", ok=False).reply["evalue"]
    assert "for the live panel" in kernel.run("%gpuwatch a.csv --log b.csv", ok=False).reply["evalue"]
    assert kernel.value(f"{WATCHER}.log_path") == str(first)
    assert len({row["run"] for row in rows(first)}) == 1

    kernel.run("%gpuwatch --demo --log 'logs/b c.csv'")
    ended = first.read_bytes()
    assert "this would end that" in kernel.run("ipygpu.watch().figure()", ok=False).reply["evalue"]
    assert {row["source"] for row in rows(second)} == {"simulated"}
    second.parent.rename(lab.work / "moved")
    assert "folder does not exist" in until(lambda: kernel.value(f"{WATCHER}.log_problem"))
    assert until(lambda: kernel.value("ipygpu.watch(demo=True).to_dict()['fresh']"))
    kernel.run("%gpuwatch --demo --log off")
    assert kernel.value(f"[{WATCHER}.log_path, {WATCHER}.log_problem]") == [None, None]
    until(lambda: "ipygpu-log" not in kernel.value(THREADS))
    assert first.read_bytes() == ended

    kernel.run("%gpuwatch --log a.csv\n%unload_ext ipygpu")
    until(lambda: kernel.value(THREADS) == [])


def test_the_sampler_pauses_again_when_the_log_is_stopped(lab):
    script = """
import ipygpu, time
ipygpu.watch(log="gpu.csv", quiet_after=0)
sampler = ipygpu.session.current().watcher.sampler
print(sampler.is_active)
ipygpu.watch(log="off", quiet_after=0)
print(sampler.is_active)
"""
    assert lab.run(sys.executable, "-c", script).stdout.split() == ["True", "False"]


def test_a_plot_needs_no_driver_and_keeps_names_as_text(lab, start):
    name = "<script>$a$.ipynb"
    later = sample(9000, gpu(0, 16000, name=name), cell=9, kernel=name)
    write(write(lab.work / "gpu.csv", training(100, gpus=2)), [later])
    kernel = start(LD_LIBRARY_PATH=None)
    page, chart = kernel.run("%gpuwatch gpu.csv").displays
    assert "GPU 0 peaked at 15.9 GiB" in page["text/plain"]
    for markup in (page["text/html"], chart["text/html"], json.dumps(chart[PLOTLY])):
        assert "&lt;script&gt;" in markup
        assert "<script" not in markup
    assert "$" not in json.dumps(chart[PLOTLY])
    assert chart["text/html"].count("<img") == 3

    first, lost, host = (trace for trace in chart[PLOTLY]["data"] if "text" in trace)
    assert (max(filter(None, first["y"])), first["y"][-2]) == (16284 / 1024, None)
    assert "train.ipynb (4242): 6.2 GiB in cell 3<br>python serve.py (11790): 3.0 GiB" in first["text"][30]
    assert (lost["y"].count(None), host["name"]) == (1, "Host RAM")
    assert {"[9]", "[5]"} <= {label["text"] for label in chart[PLOTLY]["layout"]["annotations"]}
    until(lambda: kernel.value(THREADS) == [])
    assert kernel.value(WATCHER) is None
    refusal = kernel.run("%gpuwatch none.csv", ok=False).reply
    assert (refusal["ename"], refusal["evalue"]) == ("UsageError", "none.csv can't be read: No such file or directory.")
