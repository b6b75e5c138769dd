"""`%gpupick` and `ipygpu.pick()` in real kernels, and the check's advice to use them."""

import json
import sys

import pytest

from tests.picking.machines import THREE, claim_files, uuid
from tests.support.lab import faults
from tests.support.servers import Scenario

VALUE = "__import__('os').environ.get('CUDA_VISIBLE_DEVICES')"
START_CUDA = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"


@pytest.fixture
def env(env):
    return env.with_ipygpu()


def failure(kernel, arguments=""):
    return json.loads(kernel.run(f"%gpupick {arguments} --json", ok=False).stream("stdout"))


def nearly_full(report):
    return [finding for finding in report["findings"] if finding["code"] == "gpu-nearly-full"]


def test_running_the_cell_again(lab, env):
    scenario = Scenario(lab, "count=4;gpu0.name=<b>x</b>")
    kernel = lab.kernel_in(env, CUDA_VISIBLE_DEVICES="0,1")
    cell = kernel.run("%gpupick")
    assert "Picked GPU 0, with 16.0 GiB free." in cell.text
    assert "<b>x" not in cell.displays[-1]["text/html"]
    assert "libcuda" not in kernel.value("open('/proc/self/maps').read()")
    assert kernel.json("%gpupick")["value"] == kernel.value(VALUE) == "0", "its own claim is not in its way"
    assert len(claim_files(lab)) == 1

    scenario.set("count=4;gpu0.used_mib=9000;gpu1.used_mib=5000")
    kernel.run("%reload_ext ipygpu\nimport ipygpu\nresult = ipygpu.pick()")
    assert kernel.value(f"[result.value, result.uuids, {VALUE}]") == ["1", [uuid(1)], "1"]

    assert (failure(kernel, "--min-free 15")["outcome"], kernel.value(VALUE)) == ("unavailable", "1")
    assert kernel.run("ipygpu.pick(3)", ok=False).reply["ename"] == "IpygpuError"
    interrupted = kernel.run("%gpupick --min-free 15 --wait", ok=False, interrupt_on="display_data")
    assert (interrupted.reply["ename"], kernel.value(VALUE)) == ("UsageError", "1")

    kernel.run("%env CUDA_VISIBLE_DEVICES=2,3")
    assert kernel.json("%gpupick")["value"] == "2"
    assert lab.cli("pick", CUDA_VISIBLE_DEVICES="2,3").stdout == "3\n"
    kernel.restart()
    kernel.run("%load_ext ipygpu\n%env CUDA_VISIBLE_DEVICES=2,3")
    assert kernel.json("%gpupick")["value"] == "2", "nor is its claim from before a restart"


def test_run_all_again_after_cuda_has_started(lab, env):
    scenario = Scenario(lab, THREE)
    kernel = lab.kernel_in(env)
    set_up = "%env CUDA_VISIBLE_DEVICES=1,2\n%gpupick --min-free 14"
    kernel.run(f"{set_up}\n{START_CUDA}")
    scenario.set(f"count=3;gpu2.used_mib=15000;gpu2.procs={kernel.pid}:9000;gpu2.compute_mode=3")
    assert "✓ CUDA has already started on GPU 2, as picked earlier. There is 1.4 GiB free" in kernel.run(set_up).text
    assert (kernel.json("%gpupick")["outcome"], kernel.value(VALUE)) == ("kept", "2")
    assert failure(kernel, "--min-free 15")["outcome"] == "unavailable"
    assert failure(kernel, "2")["outcome"] == "too-late"
    kernel.run("%env CUDA_VISIBLE_DEVICES=0")
    assert (failure(kernel)["outcome"], kernel.value(VALUE)) == ("too-late", "0")


def test_without_an_earlier_pick_it_is_too_late_unless_there_is_no_choice(lab, env):
    kernel = lab.kernel_in(env, STANDIN="count=2")
    kernel.run(START_CUDA)
    cell = kernel.run("%gpupick", ok=False)
    assert "too late" in cell.text
    assert "Restart the kernel" in cell.text
    assert (kernel.json("%gpupick 2")["outcome"], kernel.value(VALUE), claim_files(lab)) == ("kept", None, [])


def test_a_script_whose_temporary_folder_is_gone_still_picks(lab):
    code = "import ipygpu, tempfile; tempfile.tempdir = 'gone'; print(ipygpu.pick())"
    printed = lab.run(sys.executable, "-c", code, STANDIN=THREE).stdout
    assert f"CUDA_VISIBLE_DEVICES={uuid(2)}" in printed
    assert "The temporary folder can't be used" in printed


@pytest.mark.follows("gpu-nearly-full")
def test_a_kernel_moves_off_the_full_gpu(lab, env):
    kernel = lab.kernel_in(env, STANDIN="count=4;gpu2.speed=1;gpu1.used_mib=16000;gpu2.used_mib=16000")
    (finding,) = nearly_full(kernel.json("%gpucheck --no-shell"))
    assert finding["title"].endswith("GPUs 1 and 2. The default, GPU 2, is one of them.")
    kernel.run("\n".join(finding["fix"]["commands"]))
    after = kernel.json("%gpucheck --no-shell")
    assert (nearly_full(after), faults(after)) == ([], [])


@pytest.mark.follows("gpu-nearly-full")
def test_a_program_moves_off_the_full_gpu(lab, env):
    report = lab.check(env, "--no-shell", STANDIN=THREE)
    assert faults(report) == ["gpu-nearly-full"]
    (command,) = report["findings"][0]["fix"]["commands"]
    value = lab.run(sys.executable, "-m", *command.split(), STANDIN=THREE).stdout.strip()
    assert lab.check(env, "--no-shell", STANDIN=THREE, CUDA_VISIBLE_DEVICES=value)["findings"] == []


@pytest.mark.parametrize(
    ("scenario", "variables", "title"),
    [
        ("count=2;used_mib=16000", {}, "GPUs 0 and 1. The default, GPU 0, is one of them."),
        ("count=2;gpu1.used_mib=16000", {}, "GPU 1. The default, GPU 0, is not that one."),
        ("count=2;gpu0.used_mib=16000;gpu1.compute_mode=3;gpu1.procs=1:300", {}, "The default, GPU 0, is that one."),
        (THREE, {"CUDA_VISIBLE_DEVICES": "0"}, "The GPU is nearly full before you start."),
    ],
    ids=["all are full", "the default alone has room", "the other is exclusive", "the others are hidden"],
)
def test_the_check_does_not_advise_a_pick_that_cannot_help(lab, env, scenario, variables, title):
    (finding,) = nearly_full(lab.check(env, "--no-shell", STANDIN=scenario, **variables))
    assert finding["title"].endswith(title)
    assert "pick" not in str(finding["fix"])


def test_cuda_names_the_instance_that_an_index_selects(lab, env):
    instance = "MIG-c0000000-0000-4000-8000-000000000000"
    facts = lab.check(env, "--no-shell", STANDIN=f"count=2;gpu1.mig=2;gpu1.mig_uuid={instance}")["facts"]
    assert [(gpu["uuid"], gpu["mig_uuid"]) for gpu in facts["cuda"]["devices"]] == [
        (uuid(0), None),
        (uuid(1), instance),
    ]
