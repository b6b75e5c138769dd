"""How findings combine, and how advice fits the platform and the installer. The facts are staged."""

import json
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest

from ipygpu.doctor import rules
from ipygpu.doctor.report import Report
from ipygpu.facts import Copy, Elsewhere, Lookup, Progress, Trial, XlaTools
from ipygpu.facts.tasks import Task
from tests.support.staged import GPU, PREFIX, SITE, cuinit, driverless, facts, install, timed_out

CPU = {"has_cuda": False, "cuda": None}
NO_CUDNN = install(lookups=(Lookup("libcudnn.so.9"),))
TORCH = install("torch", "2.14.1")


def summary(report):
    return [(finding.code, finding.severity) for finding in report.findings]


def test_many_libraries_with_one_cause_are_one_finding():
    sonames = ["libcudart.so.12", "libcublas.so.12", "libcufft.so.11", "libcusolver.so.11", "libcudnn.so.9"]
    there = {
        "tensorflow": {soname: f"/opt/lib/{soname}" for soname in sonames},
        "driver": {"libcuda.so.1": "/opt/lib/libcuda.so.1"},
    }
    lacking = install(lookups=tuple(map(Lookup, sonames)))
    report = Report(facts(lacking, driver_lookups=(Lookup("libcuda.so.1"),), elsewhere={"shell": Elsewhere(there)}))
    assert [finding.title for finding in report.findings] == [
        "Your terminal finds the NVIDIA driver and 5 CUDA libraries, and this kernel does not."
    ]


def test_without_a_gpu_library_faults_are_warnings_and_frameworks_are_blocked():
    report = Report(replace(driverless(gpu_vendors=()), installs={"tensorflow": NO_CUDNN, "torch": TORCH}))
    assert summary(report) == [("no-gpu", "warning"), ("library-missing", "warning")]
    assert {status.gpu for status in report.frameworks.values()} == {"blocked"}


@pytest.mark.parametrize(("imported", "severity"), [((), "info"), (("torch",), "error")])
def test_a_cpu_build_beside_a_ready_one_matters_once_it_is_imported(imported, severity):
    report = Report(facts(install(), install("torch", build=CPU), imported=imported))
    assert summary(report) == [("cpu-only-build", severity)]
    assert [status.gpu for status in report.frameworks.values()] == ["ready", "blocked"]


def test_one_frameworks_fault_does_not_block_another():
    report = Report(facts(NO_CUDNN, TORCH))
    assert report.summary.endswith("though PyTorch 2.14.1 can.")
    only_torch = Report(facts(NO_CUDNN, TORCH, wanted="torch"))
    assert (only_torch.verdict, list(only_torch.frameworks)) == ("ok", ["torch"])


def test_nvml_error_18_stops_only_the_frameworks_that_ask_nvml():
    asks = install(lookups=(Lookup("libnvidia-ml.so.1", path="/usr/lib/libnvidia-ml.so.1"),))
    report = Report(facts(asks, TORCH, nvml={"status": 18, "devices": ()}))
    assert [status.gpu for status in report.frameworks.values()] == ["blocked", "ready"]


def test_a_rule_that_fails_becomes_an_unknown(monkeypatch):
    def broken(facts):
        raise KeyError("oops")

    monkeypatch.setattr(rules, "RULES", (broken, *rules.RULES))
    report = Report(facts(NO_CUDNN, TORCH))
    assert summary(report) == [("library-missing", "error"), ("unknown", "info")]
    assert report.frameworks["torch"].gpu == "unknown"


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ({"platforms": ("colab", "docker")}, "Change runtime type"),
        ({"platforms": ("colab", "kaggle", "docker")}, "Accelerator"),
        ({"platforms": ("binder", "jupyterhub", "kubernetes")}, "Binder has no GPUs"),
        ({"platforms": ("jupyterhub", "kubernetes")}, "control panel"),
        ({"platforms": ("kubernetes",)}, "nvidia.com/gpu"),
        ({"platforms": ("slurm",)}, "login node"),
        ({"platforms": ("slurm", "slurm-job")}, "GPU partition"),
        ({"platforms": ("wsl",)}, "never inside WSL"),
        ({"system": "Darwin"}, "mps"),
        ({"system": "Windows"}, "Device Manager"),
        ({"gpu_vendors": ("AMD",)}, "ROCm"),
        ({}, "Use a machine that has one"),
    ],
)
def test_no_gpu_gets_the_platforms_own_advice(host, words):
    (finding,) = Report(driverless(**{"gpu_vendors": ()} | host)).findings
    assert finding.code == "no-gpu"
    assert words in finding.fix.text


@pytest.mark.parametrize(
    ("staged", "words"),
    [
        (driverless(platforms=("docker",)), "--gpus all"),
        (driverless(platforms=("apptainer",)), "--nv"),
        (driverless(platforms=("kubernetes",)), "nvidia.com/gpu"),
        (driverless(bound_drivers=("nouveau",)), "nouveau"),
        (cuinit(100, gpus=[], host={"module_version": None, "secure_boot": True}), "Secure Boot"),
        (cuinit(100, gpus=[], host={"module_version": None}), "dkms"),
        (cuinit(999, host={"has_uvm": False}), "nvidia_uvm module is not loaded"),
        (cuinit(999), "suspend"),
        (cuinit(802), "nvidia-fabricmanager"),
        (cuinit(46), "exclusive mode"),
        (facts(install(build=CPU), host={"system": "Windows"}), "WSL 2"),
    ],
)
def test_the_cause_is_named(staged, words):
    assert words in " ".join(str(Report(staged)).split())


@pytest.mark.parametrize(("platform", "words"), [("jupyterhub", "JupyterHub starts"), ("vscode", "VS Code keeps")])
def test_it_says_who_lost_the_terminals_path(platform, words):
    there = {"shell": Elsewhere({"tensorflow": {"libcudnn.so.9": "/opt/libcudnn.so.9"}})}
    assert words in str(Report(facts(NO_CUDNN, elsewhere=there, host={"platforms": (platform,)})))


@pytest.mark.parametrize(
    ("log", "virtual", "words"),
    [
        ("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES", False, "only administrators"),
        ("CUPTI_ERROR_INSUFFICIENT_PRIVILEGES", True, "virtual GPU"),
        ("CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED", False, "another profiler"),
    ],
)
def test_cuptis_refusals_are_told_apart(log, virtual, words):
    gpu = replace(facts().gpus[0], is_virtual=virtual)
    report = Report(facts(trials={"tensorflow": Trial(on_gpu=True, gpu_events=0, log=(log,))}, gpus=[gpu]))
    assert words in report.findings[0].title


@pytest.mark.parametrize(
    ("manager", "installer", "expected"),
    [
        (
            "pip",
            "pip",
            f"{PREFIX}/bin/python -m pip install nvidia-cudnn-cu12>=9.3,<10 tensorflow==2.21.0 torch==2.14.1",
        ),
        (
            "conda",
            "pip",
            f"{PREFIX}/bin/python -m pip install nvidia-cudnn-cu12>=9.3,<10 tensorflow==2.21.0 torch==2.14.1",
        ),
        (
            "uv",
            "uv",
            f"uv pip install --python {PREFIX}/bin/python nvidia-cudnn-cu12>=9.3,<10 tensorflow==2.21.0 torch==2.14.1",
        ),
        (
            "conda",
            "conda",
            f"conda install --prefix {PREFIX} -c conda-forge "
            "cudnn>=9.3,<10 cuda-version=12 tensorflow==2.21.0 pytorch==2.14.1",
        ),
        (
            "pixi",
            "conda",
            "pixi add --manifest-path /project cudnn>=9.3,<10 cuda-version=12 tensorflow==2.21.0 pytorch==2.14.1",
        ),
    ],
)
def test_an_install_command_names_the_targets_installer_and_pins_the_frameworks(manager, installer, expected):
    staged = facts(
        install(installer=installer, lookups=NO_CUDNN.lookups),
        install("torch", "2.14.1", installer=installer),
    )
    prefix = "/project/.pixi/envs/default" if manager == "pixi" else PREFIX
    staged = replace(staged, interpreter=replace(staged.interpreter, manager=manager, prefix=prefix))
    (command,) = Report(staged).findings[0].fix.commands
    assert shlex.split(command) == expected.split()


@pytest.mark.parametrize(
    ("lookup", "stage", "is_late"),
    [
        (Lookup("libcufft.so.11"), "imported", False),
        (Lookup("libcufft.so.11"), "listed", True),
        (Lookup("libcudart.so.12", read_at="imported"), "imported", True),
        (Lookup("libcupti.so.12", "profiler", "later"), "running", False),
    ],
)
def test_a_live_repair_is_offered_only_while_it_can_work(lookup, stage, is_late):
    copies = (Copy(f"{SITE}/nvidia/x/lib/{lookup.soname}", own=True),)
    report = Report(facts(install(lookups=(lookup,), progress=Progress(stage)), copies=copies))
    assert ("no restart needed" in report.findings[0].fix.text) != is_late


def test_a_cudnn_that_another_framework_loaded_first_is_blamed_on_it():
    loaded = (Lookup("libcudnn.so.9", path="/other/libcudnn.so.9", mapped=True),)
    copies = (Copy(f"{SITE}/nvidia/cudnn/lib/libcudnn.so.9", own=True),)
    staged = facts(install(lookups=loaded, cudnn=(9, 1)), TORCH, copies=copies, imported=("torch",))
    finding = Report(staged).findings[0]
    assert "perhaps by PyTorch" in finding.evidence[1]
    assert "is already loaded" in finding.fix.text


def test_harmless_log_lines_are_marked():
    log = ("E0000 Unable to register cuDNN factory", "I0000 00:00 routine", "W0000 something else")
    lines = str(Report(facts(trials={"tensorflow": Trial({"import": 1.0}, log=log)}))).splitlines()
    assert [line.split(None, 1) for line in lines if "0000" in line] == [
        ["harmless", log[0]],
        ["logged", log[2]],
    ]


@pytest.mark.parametrize(
    ("version", "cuda", "capability", "pin"),
    [
        ("2.9.1", 12, 86, "2.9.1+cu126"),
        ("2.9.1", 12, 120, "2.9.1+cu128"),
        ("2.3.1", 12, 86, "2.3.1+cu121"),
        ("2.3.1", 11, 86, "2.3.1+cu118"),
    ],
)
def test_pytorchs_build_is_chosen_for_the_driver_and_the_gpu(version, cuda, capability, pin):
    gpu = replace(facts().gpus[0], capability=capability)
    report = Report(facts(install("torch", f"{version}+cpu", build=CPU), gpus=[gpu], cuda={"cuda": (cuda, 8)}))
    assert report.findings[0].fix.commands[-1].endswith(f"/whl/{pin[-5:]} torch=={pin}")


def test_an_old_tensorflow_is_replaced_by_the_same_release():
    assert (
        Report(facts(install(version="2.13.1", build=CPU))).findings[0].fix.commands[-1].endswith(" tensorflow==2.13.1")
    )


@pytest.mark.parametrize("search", [Task.OTHER_COPIES, Task.OTHER_VARIABLES, Task.OWNED_FILES])
def test_a_library_is_not_called_absent_until_every_search_has_answered(search):
    report = Report(facts(NO_CUDNN, unanswered=timed_out(search)))
    assert summary(report) == [("unknown", "info"), ("unknown", "info")]
    assert report.frameworks["tensorflow"].gpu == "unknown"
    assert "does not find cuDNN" in report.findings[0].title


def test_a_machine_that_could_not_be_read_is_not_said_to_have_no_gpu():
    report = Report(replace(driverless(gpu_vendors=()), unanswered=timed_out(Task.HOST)))
    assert summary(report) == [("unknown", "info")]


def test_no_install_is_advised_while_a_toolkit_may_be_there():
    lacking = install(tools=XlaTools(None, ()))
    assert Report(facts(lacking)).findings[0].fix.commands
    assert not Report(facts(lacking, unanswered=timed_out(Task.OTHER_TOOLKITS))).findings[0].fix.commands


@pytest.mark.parametrize(("task", "is_advised"), [(Task.NVML, True), (Task.CUDA_ELSEWHERE, True), (Task.SHELL, False)])
def test_a_longer_wait_is_advised_for_a_slow_driver(task, is_advised):
    (finding,) = Report(facts(unanswered=timed_out(task))).findings
    assert ("--timeout" in finding.fix.text) == is_advised


@pytest.mark.parametrize(
    ("in_terminal", "advised"),
    [
        *((hides_all, None) for hides_all in ("-1", "", "NoDevFiles", "5", "-1,0", "GPU-9", "0,0")),
        ("0,1,2", None),
        ("1", "1"),
        ("GPU-2", "GPU-2"),
        ("1,-1,0", "1"),
    ],
)
def test_the_terminals_gpus_are_copied_only_where_it_has_some(in_terminal, advised):
    staged = facts(gpus=[replace(GPU, uuid=f"GPU-{number}") for number in (1, 2, 3)])
    report = Report(replace(staged, variables={"started": {}, "shell": {"CUDA_VISIBLE_DEVICES": in_terminal}}))
    expected = [f"import os; os.environ['CUDA_VISIBLE_DEVICES'] = {advised!r}"] if advised else []
    assert [command for finding in report.findings for command in finding.fix.commands] == expected


@pytest.mark.parametrize(
    "variables",
    [
        {"MKL_NUM_THREADS": "1"},
        {"MKL_NUM_THREADS": "64"},
        {"MKL_NUM_THREADS": "1", "OMP_NUM_THREADS": "64"},
        {"OPENBLAS_NUM_THREADS": "64", "TF_NUM_INTRAOP_THREADS": "32"},
    ],
)
def test_following_the_advice_on_threads_removes_the_finding(variables):
    commands = [command for finding in Report(facts(variables=variables)).findings for command in finding.fix.commands]
    script = "\n".join([*commands, "import json; print(json.dumps(dict(os.environ)))"])
    after = json.loads(subprocess.check_output([sys.executable, "-c", script], env=variables))
    assert {name: value for name, value in after.items() if name.endswith("THREADS")} == dict.fromkeys(variables, "16")
    assert Report(facts(variables=after)).findings == ()
