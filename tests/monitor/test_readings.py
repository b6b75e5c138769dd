"""The sampler's readings, through real pynvml over the stand-in."""

import json
import os
import subprocess
import sys

import pytest

from ipygpu.monitor.history import DAY, HOUR, History
from ipygpu.monitor.host import HostMeter
from ipygpu.monitor.samples import Sample
from ipygpu.nvidia.nvml import Gpu
from tests.support import layouts
from tests.support.gpu_processes import gpu_process

MIB = 2**20
READ = """
import json, sys
from ipygpu.monitor import samples, sources
print(json.dumps(samples.to_dict(sources.Machine(sys.argv[1]).read(may_wake=sys.argv[2] == "True"), {})))
"""
WITH_DRIVER = "import ctypes; ctypes.CDLL('libcuda.so.1'); print(flush=True); input()"


@pytest.fixture
def read(lab):
    def read(scenario, root="/", may_wake=True, **variables):
        done = lab.run(sys.executable, "-c", READ, root, may_wake, STANDIN=scenario, **variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout) | {"log": done.stderr}

    return read


def held(device):
    return [
        (holder["kind"], holder["name"], holder["memory_used"] and holder["memory_used"] // MIB)
        for holder in device["holders"]
    ]


@pytest.mark.parametrize(("version", "used"), [("580.65.06", 1000), ("470.82", 1300)])
def test_the_drivers_own_reserve_is_left_out_where_it_can_be(read, version, used):
    (device,) = read(f"used_mib=1000;reserved_mib=300;driver={version};util=7;throttle=37;power_mw=61500")["devices"]
    assert (device["memory_used"] // MIB, device["memory_total"] // MIB) == (used, 16384)
    assert [device[key] for key in ("utilization", "temperature", "power", "power_limit")] == [7, 35, 61.5, 250]
    assert device["throttled_by"] == ["power limit", "heat"]


def test_any_field_can_fail(read):
    (device,) = read("notsupported=util,temp,uuid,procs,power_mw,limit_mw,throttle;bad_name=1;used_mib=5")["devices"]
    assert [device[key] for key in ("utilization", "temperature", "power", "power_limit")] == [None] * 4
    assert (device["name"], device["memory_used"], device["error"]) == ("NVIDIA GPU", 5 * MIB, None)


def test_unified_memory_is_the_hosts(read):
    sample = read("notsupported=memory")
    (device,) = sample["devices"]
    assert (device["memory_total"], device["memory_is_shared"]) == (sample["host"]["memory_total"], True)


@pytest.mark.parametrize("version", ["470.82", "535.54.03", "580.65.06"])
def test_process_lists_overlap_and_sizes_may_be_unknown(read, version):
    lists = "procs=4194001:100,4194002:na,4194003:30;mps=4194001:100;graphics=4194001:100,4194004:20,4194005:5"
    (device,) = read(f"used_mib=400;driver={version};{lists}")["devices"]
    assert held(device) == [
        ("process", "process 4194001", 100),
        ("process", "process 4194003", 30),
        ("process", "process 4194002", None),
        ("desktop", "desktop", 25),
        ("unattributed", "unattributed", 245),
    ]


def test_the_desktops_own_processes_count_as_the_desktop_where_they_are_listed_as_computing(lab, read):
    shell, job = gpu_process(lab, "explorer.exe"), gpu_process(lab, "trainer")
    (device,) = read(f"procs={shell}:na,{job}:na")["devices"]
    assert [name for _, name, _ in held(device)] == [f"trainer ({job})", "desktop"]


def test_a_pid_is_named_only_if_it_has_the_driver_loaded(lab, read):
    script = layouts.write(lab.work / "train.py", WITH_DRIVER)
    real, unrelated = lab.start(sys.executable, script, "--token=hunter2"), lab.start("sleep", "60")
    real.stdout.readline()
    sample = read(f"procs={real.pid}:20,{unrelated.pid}:10")
    assert [name for _, name, _ in held(sample["devices"][0])] == [
        f"python train.py ({real.pid})",
        f"process {unrelated.pid}",
    ]
    assert "hunter2" not in json.dumps(sample)


def test_a_process_that_has_exited_since_the_driver_listed_it_is_only_a_number(lab, read):
    process = lab.start(sys.executable, "-c", WITH_DRIVER)
    process.stdout.readline()
    process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # half gone: its folder in /proc is still there
    assert held(read(f"procs={process.pid}:20")["devices"][0]) == [("process", f"process {process.pid}", 20)]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can start another user's process")
def test_another_users_process_shows_no_arguments(lab, read):
    with open(lab.driver / "libcuda.so.1", "rb") as library:  # noqa: SIM117 - that user can't reach our folders
        with subprocess.Popen(
            ["bash", "-c", "echo; read", "secret.py"],
            env={"LD_PRELOAD": f"/proc/self/fd/{library.fileno()}"},
            pass_fds=[library.fileno()],
            user=65534,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as other:
            other.stdout.readline()
            assert held(read(f"procs={other.pid}:20")["devices"][0])[0][1] == f"bash (nobody, {other.pid})"


def test_mig_instances_are_the_devices(read):
    devices = read("count=2;gpu1.mig=2;mig1.used_mib=700;mig1.procs=4194001:600;util=50")["devices"]
    assert [(device["index"], device["utilization"], device["temperature"]) for device in devices] == [
        ("0", 50, 35),
        ("1.0", None, 35),
        ("1.1", None, 35),
    ]
    assert (devices[2]["uuid"], devices[2]["memory_total"] // MIB, held(devices[2])[0][2]) == ("MIG-1-1", 2048, 600)


def test_one_lost_gpu_leaves_the_others(read):
    assert [device["error"] for device in read("count=2;gpu0.error=15")["devices"]] == [
        "The GPU has fallen off the bus.",
        None,
    ]


@pytest.mark.parametrize(
    ("scenario", "status", "words"), [("nvmlinit=18", "error", "reboot"), ("count=0", "no-gpu", "lists no GPU")]
)
def test_without_a_gpu_there_is_a_reason_and_the_host(read, scenario, status, words):
    sample = read(scenario)
    assert (sample["status"], sample["simulated"], sample["devices"]) == (status, False, [])
    assert words in sample["reason"]
    assert 0 < sample["host"]["memory_used"] < sample["host"]["memory_total"]


def test_an_old_pynvml_that_shadows_the_official_one_still_reads(lab, read):
    """It has no `version` argument and no versioned process calls, and gives names as bytes."""
    import pynvml

    source = f"""exec(open({pynvml.__file__!r}).read())
del nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetCurrentClocksEventReasons
nvmlDeviceGetMemoryInfo = (lambda real: lambda handle: real(handle))(nvmlDeviceGetMemoryInfo)
nvmlDeviceGetName = lambda handle: b"Old"
"""
    layouts.write(lab.work / "pynvml.py", source)
    (device,) = read("used_mib=9;procs=4194001:9")["devices"]
    assert (device["name"], held(device)) == ("Old", [("process", "process 4194001", 9)])


@pytest.mark.parametrize(
    ("state", "module", "may_wake", "status"),
    [
        ("suspended", "nvidia", False, "asleep"),
        ("suspended", "nvidia", True, "ok"),
        ("active", "nvidia", False, "ok"),
        ("suspended", "vfio-pci", False, "ok"),
    ],
)
def test_a_passive_sample_does_not_wake_a_suspended_gpu(lab, read, state, module, may_wake, status):
    card = lab.root / "sys/bus/pci/devices/0000:01:00.0"
    for name, text in {"class": "0x030200", "vendor": "0x10de", "power/runtime_status": state}.items():
        layouts.write(card / name, text + "\n")
    (card / "driver").symlink_to(f"../../drivers/{module}")
    sample = read("", lab.root, may_wake, STANDIN_TRACE=1)
    assert (sample["status"], "nvmlInit" in sample["log"]) == (status, status == "ok")


def test_the_host_is_read_within_the_cgroups_limits(tmp_path):
    files = {
        "cpu.max": "50000 100000",
        "cpu.stat": "usage_usec 0",
        "memory.max": "1000",
        "memory.stat": "anon 400\nfile 500",
    }
    for name, text in files.items():
        layouts.write(tmp_path / "sys/fs/cgroup" / name, text)
    layouts.write(tmp_path / "proc/self/cgroup", "0::/\n")
    meter = HostMeter(str(tmp_path))
    assert meter.read().cpu_percent is None
    layouts.write(tmp_path / "sys/fs/cgroup/cpu.stat", "usage_usec 900000000")
    assert vars(meter.read()) == {
        "memory_used": 400,
        "memory_total": 1000,
        "cpu_percent": 100,
        "cpus": 0.5,
        "is_limited": True,
    }


def test_history_is_bounded_and_keeps_peaks():
    history, end = History(), 2 * DAY
    spikes = {end - 20 * HOUR + 7: 900, end - 100: 500}
    for time in [*range(0, end - 2 * HOUR, 20), *range(end - 2 * HOUR, end)]:
        for moment in (time, *(spike for spike in spikes if time < spike < time + 20 < end - 2 * HOUR)):
            history.add(Sample(moment, "ok", gpus=(Gpu("0", "a", "GPU", spikes.get(moment, 1)),)))
    whole, pooled = history.to_dict(), history.to_dict(end - 600, 60)
    assert whole["times"][-HOUR:] == list(range(end - HOUR, end))
    assert whole["times"] == sorted(set(whole["times"]))
    assert len(whole["times"]) <= HOUR + DAY // 60
    assert max(whole["devices"]["a"]["memory_used"]) == 900
    assert pooled["devices"]["a"]["memory_used"] == [1] * 8 + [500, 1]


@pytest.mark.parametrize(
    ("scenario", "is_free"),
    [
        ("", True),
        ("used_mib=400;util=3", True),
        ("used_mib=3000;graphics=4194001:2900", True),
        ("used_mib=300;procs=4194001:300", False),
        ("procs=4194001:na", False),
        ("used_mib=3000", False),
        ("util=60", False),
        ("compute_mode=2", False),
        ("error=15", False),
    ],
)
def test_a_gpu_is_free_if_nothing_but_a_desktop_uses_it(read, scenario, is_free):
    assert read(scenario)["devices"][0]["is_free"] is is_free


def test_a_driver_mismatch_that_begins_while_nvml_is_open_gives_its_reason(read):
    (device,) = read("error=18")["devices"]
    assert "needs a reboot" in device["error"]
