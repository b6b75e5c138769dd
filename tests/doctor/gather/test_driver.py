"""The driver's answer, over the stand-in."""

import signal
import sys
import time
from contextlib import suppress

import psutil
import pytest

from tests.support.lab import codes, evidence, faults
from tests.support.servers import until


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"STANDIN": "nvmlinit=18"}, ["driver-mismatch"]),
        ({"STANDIN": "nvmlinit=18;cuinit=803"}, ["driver-mismatch"]),
        ({"STANDIN": "cuinit=802"}, ["cuda-init-failed"]),
        ({"STANDIN": "error=15;cuinit=100"}, ["gpu-lost"]),
        ({"STANDIN": "cuda=11080;driver=520.61.05"}, ["driver-too-old"]),
        ({"STANDIN": "cuda=12000;driver=525.60.13"}, []),
        ({"STANDIN": "cc=3.5"}, ["gpu-too-old"]),
        ({"STANDIN": "used_mib=16000;procs=1:15900"}, ["gpu-nearly-full"]),
        ({"STANDIN": "notsupported=memory,procs,name,uuid"}, []),
        ({"STANDIN": "count=2;gpu1.error=4"}, []),
        ({"STANDIN": "error=4", "CUDA_VISIBLE_DEVICES": ""}, ["devices-hidden"]),
        ({"CUDA_VISIBLE_DEVICES": ""}, ["devices-hidden"]),
        ({"CUDA_VISIBLE_DEVICES": "3"}, ["devices-hidden"]),
        ({"CUDA_VISIBLE_DEVICES": "0,3"}, ["device-not-found"]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-a1", "STANDIN": "count=2;gpu0.used_mib=16000"}, []),
    ],
)
def test_what_the_driver_says(lab, env, variables, expected):
    assert faults(lab.check(env, **variables)) == expected


def test_the_driver_on_the_terminals_path_alone_is_still_asked(lab, env):
    lab.bashrc(f"export LD_LIBRARY_PATH={lab.driver}")
    report = lab.check(env, LD_LIBRARY_PATH=None)
    if report["facts"]["driver_lookups"][0]["path"]:
        pytest.skip("this machine has a real driver on the system's path")
    assert faults(report) == ["path-not-inherited"]
    assert "Stand-in GPU" in report["summary"]
    assert "libcuda.so.1" in evidence(report)


@pytest.mark.parametrize("scenario", ["crash=cuinit", "crash=nvmlinit", "cuinit_ms=60000", "nvmlinit_ms=60000"])
def test_a_driver_that_crashes_or_hangs_is_unknown(lab, env, scenario):
    report = lab.check(env, "--timeout", "2", STANDIN=scenario)
    assert (report["verdict"], report["frameworks"]["tensorflow"]["gpu"]) == ("ok", "unknown")
    assert codes(report).count("unknown") == 1
    assert list(lab.work.iterdir()) == list(lab.temporary.iterdir()) == []


def test_a_slow_driver_is_waited_for(lab, env):
    env.uninstall("libcufft.so*")
    done = lab.cli("check", "--python", env.python, STANDIN="cuinit_ms=4000")
    assert "cuFFT is not installed" in done.stdout
    assert "✓ driver" in done.stdout


def has_stuck_shell_and_driver(pid):
    names, files = set(), set()
    for child in psutil.Process(pid).children(recursive=True):
        with suppress(psutil.Error):  # the quick probes end meanwhile
            names.add(child.name())
            files.update(mapping.path for mapping in child.memory_maps())
    return "sleep" in names and any("libcuda.so" in file for file in files)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_ends_every_child(lab, env, how):
    lab.bashrc("sleep 100")
    process = lab.start(sys.executable, "-m", "ipygpu", "check", "--python", env.python, STANDIN="cuinit_ms=100000")
    until(lambda: has_stuck_shell_and_driver(process.pid))
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(how)
    assert process.wait(20) == 130
    assert "Traceback" not in process.stderr.read()
    time.sleep(0.2)
    assert [child for child in children if child.is_running() and child.status() != psutil.STATUS_ZOMBIE] == []
    assert list(lab.temporary.iterdir()) == []
