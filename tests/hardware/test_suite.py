"""The comparisons on a real GPU, and tests of the suite itself that need none."""

import getpass
import json
import sys
from contextlib import suppress

import pytest

from ipygpu import frameworks
from ipygpu.display.markdown import redactor
from tests.hardware import comparisons
from tests.support import layouts


@pytest.mark.gpu
@pytest.mark.parametrize("name", comparisons.COMPARISONS)
def test_on_the_real_gpu(name):
    if reason := comparisons.why_no_gpu():
        pytest.skip(f"needs a GPU: {reason}")
    try:
        agrees, ours, theirs = comparisons.COMPARISONS[name]()
    except comparisons.SkippedError as reason:
        pytest.skip(str(reason))
    assert agrees, {"ours": ours, "theirs": theirs}


@pytest.mark.gpu
def test_a_kernel_reads_the_gpus_that_this_process_does(gpu_lab):
    """It needs no framework, so it also shows that a kernel starts on this machine."""
    kernel = gpu_lab.kernel("gpu")
    kernel.run("%load_ext ipygpu")
    cards = kernel.json("%gpucheck --no-shell")["facts"]["nvml"]["devices"]
    assert {card["name"] for card in cards} >= {gpu.name.partition(" MIG")[0] for gpu in comparisons.sample().gpus}


def suite(lab, **variables):
    return lab.run(sys.executable, "-m", "tests.hardware", PYTHONPATH=comparisons.ROOT, **variables)


def test_with_no_gpu_it_claims_nothing(lab):
    done = suite(lab, STANDIN="count=0")
    assert (done.returncode, list(lab.work.iterdir())) == (2, [])
    assert "nothing was compared" in done.stdout


def test_it_notices_a_difference_and_writes_one_redacted_file(lab):
    path = f"{lab.driver.parent}/bin:{sys.prefix}/bin:/usr/bin:/bin"
    scenario = "count=2;used_mib=900;gpu0.procs=4242:500"
    assert suite(lab, PATH=path, STANDIN=scenario).returncode == 0
    wrong_smi = layouts.write(
        lab.root / "bin/nvidia-smi",
        f'#!/bin/sh\nSTANDIN="count=2;used_mib=5000" exec {lab.driver.parent}/bin/nvidia-smi "$@"',
    )
    wrong_smi.chmod(0o755)
    assert suite(lab, PATH=path, STANDIN=scenario).returncode == 2, "an earlier file is kept"
    [file] = lab.work.iterdir()
    text = file.read_text()
    outcomes = {result["name"]: result["outcome"] for result in json.loads(text)["results"]}
    assert (outcomes["sampler"], outcomes["stand-in"]) == ("agrees", "agrees")
    assert not any(private in text for private in (str(lab.home), "4242", "GPU-"))
    with suppress(KeyError, OSError):  # a container's user may have no name
        assert f"/{getpass.getuser()}/" not in text
    assert redactor(frameworks.names_and_titles())(text) == text
    file.unlink()
    done = suite(lab, PATH=f"{wrong_smi.parent}:{path}", STANDIN=scenario)
    assert (done.returncode, "differs  sampler" in done.stdout) == (1, True)


@pytest.mark.frameworks
@pytest.mark.parametrize("framework", ["tensorflow", "torch", "jax"])
def test_the_workloads_run_on_the_cpu(lab, cpu_env, framework):
    code = f"""from tests.hardware.comparisons import *
for agrees, *answers in (verdict({framework!r}), *(task({framework!r}, "cpu") for task in (memory, capture, lines))):
    assert agrees, answers"""
    done = lab.run(cpu_env.python, "-c", code, PYTHONPATH=comparisons.ROOT)
    assert done.returncode == 0, done.stderr
