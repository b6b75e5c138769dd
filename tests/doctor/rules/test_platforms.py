"""No advice that can't apply: every staged finding and every error of the driver, on each platform."""

import itertools
import re
from dataclasses import replace

import pytest

from ipygpu.doctor.rules import judge
from ipygpu.facts import Lookup
from ipygpu.findings import Fix
from ipygpu.frameworks.base.loaders import Loader, SlowInput
from ipygpu.frameworks.torch import loaders
from ipygpu.frameworks.torch.profiler import fixes_on
from tests.doctor.rules.test_every_finding import CASES, ran
from tests.support.staged import GIB, GPU, NOT_LOADED, cuinit, driverless, facts, install

PLATFORMS = {
    "Windows": {"system": "Windows", "machine": "AMD64", "shell": "powershell", "has_avx": None, "shm_size": None},
    "WSL": {"platforms": ("wsl",)},
    "Docker Desktop on WSL": {"platforms": ("wsl", "docker", "docker-desktop")},
    "Docker Engine on WSL": {"platforms": ("wsl", "docker")},
    "Docker Desktop": {"platforms": ("docker", "docker-desktop")},
}
CONTAINERS = [("docker",), ("kubernetes", "jupyterhub"), ("apptainer",), ("docker", "colab"), ("docker", "kaggle")]
NO_MODULE = {"gpu_vendors": (), "bound_drivers": (), "module_version": None, "device_files": (), "forbidden_files": ()}
LINUX_DRIVER = re.compile(
    r"\b(sudo|root|modprobe|rmmod|udev|apt|dkms|dmesg|systemctl|systemd|initramfs|nouveau|Xid|nvidia_uvm)\b"
    r"|kernel module|kernel's log|/dev/nvidia|/etc/|Secure Boot|persistence|Fabric Manager|your distribution|PCI bus"
)
LINUX = re.compile(r"/dev/|/proc/|\bcontainer|NCCL|libcuda1|stubs folder|compat folder")
FOR_THE_HOST = re.compile(r"\b(sudo|wsl|nvidia-smi|reboot)\b")


def driver_errors():
    """Each answer of cuInit with each of NVML."""
    cards = [[], [GPU], [replace(GPU, error=15)], [replace(GPU, mig_instances=0)]]
    answers = [NOT_LOADED, *({"status": status, "devices": ()} for status in (4, 9, 15, 17, 18, 999))]
    answers += [{"devices": tuple(listed)} for listed in cards]
    for nvml, path in itertools.product(answers, ("/usr/lib/wsl/lib/libcuda.so.1", "/usr/lib/libcuda.so.1")):
        yield facts(nvml=nvml)
        yield facts(install(lookups=(Lookup("libnvidia-ml.so.1"),)), nvml=nvml)
        yield facts(cuda=NOT_LOADED, nvml=nvml)
        for status in (0, 2, 3, 34, 46, 100, 101, 304, 802, 803, 804, 999):
            yield cuinit(status, path, nvml=nvml)
    yield cuinit(999, host={"has_uvm": False})
    yield cuinit(100, gpus=[], host={"module_version": None})
    yield cuinit(100, gpus=[], host={"module_version": None, "secure_boot": True})
    yield cuinit(100, gpus=[replace(GPU, mig_instances=0, is_leaving_mig=True)])
    yield ran(timed_out=True, failed_stage="device start")


EVERYTHING = [*(staged for case in CASES for staged in case[2:]), *driver_errors()]


def on(staged, **host):
    return replace(staged, host=replace(staged.host, **host))


def restaged(staged, platform):
    return on(staged, **{"platforms": ()} | NO_MODULE | PLATFORMS[platform])


def findings_of(every_staged):
    findings = {finding for staged in every_staged for finding in map(plain, judge(staged).findings)}
    assert not [finding for finding in findings if "the rule " in finding.title]
    return findings


def plain(finding):
    return replace(finding, fix=Fix(finding.fix.text, finding.fix.commands))


def words_of(finding):
    return " ".join([finding.title, *finding.evidence, finding.fix.text, *finding.fix.commands])


def saying(pattern, findings):
    return {(finding.code, match[0]) for finding in findings if (match := pattern.search(words_of(finding)))}


def test_on_linux_the_sweep_does_meet_such_advice():
    assert len({code for code, _ in saying(LINUX_DRIVER, findings_of(EVERYTHING))}) >= 10


@pytest.mark.parametrize("platform", PLATFORMS)
def test_nothing_is_said_of_a_linux_driver_where_there_is_none(platform):
    assert saying(LINUX_DRIVER, findings_of(restaged(staged, platform) for staged in EVERYTHING)) == set()


def test_windows_hears_nothing_of_linux_at_all():
    assert saying(LINUX, findings_of(restaged(staged, "Windows") for staged in EVERYTHING)) == set()


@pytest.mark.parametrize("platforms", CONTAINERS + [PLATFORMS[name]["platforms"] for name in list(PLATFORMS)[2:]])
def test_a_container_gets_no_command_that_is_for_its_host(platforms):
    for finding in findings_of(on(staged, platforms=platforms) for staged in EVERYTHING):
        assert not any(map(FOR_THE_HOST.search, finding.fix.commands)), finding
        if FOR_THE_HOST.search(finding.fix.text):
            assert re.search("on the host|in Windows", finding.fix.text), finding


@pytest.mark.parametrize(
    ("platform", "staged", "code", "words"),
    [
        ("Windows", cuinit(999, nvml=NOT_LOADED), "cuda-init-failed", "Restart Windows"),
        ("Windows", cuinit(804), "driver-mismatch", "Restart Windows"),
        ("Windows", cuinit(100, gpus=[]), "no-gpu", "Device Manager"),
        ("Windows", facts(cuda=NOT_LOADED), "driver-library-missing", "latest NVIDIA driver"),
        ("Windows", ran(gpu_events=0, log=("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES",)), "cupti-refused", "Control Panel"),
        ("WSL", ran(gpu_events=0, log=("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES",)), "cupti-refused", "In Windows"),
        ("WSL", ran(gpu_events=0), "profile-empty", "in Windows (never inside WSL)"),
        ("WSL", cuinit(999), "cuda-init-failed", "wsl.exe --shutdown"),
        ("WSL", cuinit(100, "/usr/lib/wsl/lib/a", nvml={"status": 17, "devices": ()}), "gpu-access-denied", "TCC"),
        ("WSL", facts(host={"memory_available": GIB}), "host-memory-low", ".wslconfig"),
        ("Docker Desktop on WSL", driverless(), "no-gpu", "`--gpus all`"),
        ("Docker Desktop on WSL", cuinit(999, gpus=[]), "cuda-init-failed", "`wsl.exe --update` in Windows"),
        ("Docker Engine on WSL", driverless(), "no-gpu", "Container Toolkit"),
        ("Docker Desktop", driverless(), "no-gpu", "only on Windows, with its WSL 2 backend"),
    ],
)
def test_the_platforms_own_step_is_given(platform, staged, code, words):
    finding = judge(restaged(staged, platform)).findings[0]
    assert finding.code == code
    assert words in words_of(finding)


def test_docker_desktop_is_not_sent_to_the_container_toolkit():
    findings = findings_of(restaged(staged, "Docker Desktop on WSL") for staged in EVERYTHING)
    assert saying(re.compile("Container Toolkit"), findings) == set()


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_healthy_machine_hears_nothing(platform):
    assert judge(restaged(facts(), platform)).findings == ()


@pytest.mark.parametrize(("platforms", "is_offered"), [(("docker",), True), (("wsl",), False), (("apptainer",), False)])
def test_only_docker_is_told_of_shm_size(platforms, is_offered):
    (finding,) = judge(facts(install("torch"), host={"shm_size": 2**26, "platforms": platforms})).findings
    assert ("--shm-size" in finding.fix.text) == is_offered


def test_pytorchs_profile_advice_suits_windows():
    linux, windows = fixes_on("linux"), fixes_on("win32")
    assert "torch.compile" in str(linux)
    assert "torch.compile" not in str(windows)
    spawned, forked = (Loader("torch", "DataLoader", "loader", features=names) for names in (["not forked"], []))
    assert ".py file" in loaders.advise(SlowInput(spawned, (), 2)).fix.text
    assert ".py file" not in loaders.advise(SlowInput(forked, (), 2)).fix.text
