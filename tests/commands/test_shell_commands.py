"""Commands that set a variable or repair a kernel, run as printed in real shells and kernels."""

import json
import shlex
import sys
import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from ipygpu.doctor.report import Report
from ipygpu.facts import Target
from tests.doctor.rules.test_every_finding import jax
from tests.support import layouts, needs
from tests.support.lab import codes, faults
from tests.support.servers import Scenario
from tests.support.staged import facts

pytestmark = pytest.mark.commands

# Each with the option that keeps it from reading the start-up files, which a case may have put a fault in.
SHELLS = {"bash": "--norc", "zsh": "-f", "fish": "--no-config", "tcsh": "-f"}
every_shell = pytest.mark.parametrize("shell", SHELLS)


@pytest.fixture
def lab(lab):
    """With the `ipygpu` command on PATH."""
    (lab.root / "bin").mkdir()
    (lab.root / "bin/ipygpu").symlink_to(Path(sysconfig.get_path("scripts"), "ipygpu"))
    lab.env["PATH"] += f":{lab.root / 'bin'}"
    return lab


def fix_of(report, code):
    (finding,) = (finding for finding in report["findings"] if finding["code"] == code)
    return finding["fix"]


def run_in(lab, shell, lines, **variables):
    (lab.work / "script").write_text("\n".join(lines) + "\n")
    done = lab.run(needs.program(shell), SHELLS[shell], "script", **variables)
    assert done.stderr == ""
    return done.stdout


def check_after(lab, env, shell, commands, **variables):
    """The check, as the next command in the same shell."""
    lines = [*commands, 'ipygpu check --json --python "$CHECKED"']
    return json.loads(run_in(lab, shell, lines, CHECKED=env.python, **variables))


def terminal_sets(lab, name, value):
    lab.bashrc(f"export {name}={value}")
    layouts.write(lab.home / ".zshrc", f"export {name}={value}\n")
    layouts.write(lab.home / ".config/fish/config.fish", f"set -gx {name} {value}\n")
    layouts.write(lab.home / ".tcshrc", f"setenv {name} {value}\n")


VARIABLES = {
    "devices-hidden": {"CUDA_VISIBLE_DEVICES": ""},
    "device-not-found": {"CUDA_VISIBLE_DEVICES": "0,5"},
    "devices-differ": {"STANDIN": "count=2"},
    "gpu-ignored": {"STANDIN": "count=2;gpu1.sms=4"},
    "threads-oversubscribed": {"OMP_NUM_THREADS": "9999"},
}


@pytest.mark.follows("devices-hidden", "device-not-found", "devices-differ", "gpu-ignored", "threads-oversubscribed")
@pytest.mark.parametrize("where", [*SHELLS, "kernel"])
@pytest.mark.parametrize("code", VARIABLES)
def test_setting_the_variable_ends_the_fault(lab, env, code, where):
    lab.env |= VARIABLES[code]
    if code == "devices-differ":
        terminal_sets(lab, "CUDA_VISIBLE_DEVICES", "1")
    if where == "kernel":
        kernel = lab.kernel_in(env.with_ipygpu())
        kernel.run("\n".join(fix_of(kernel.json("%gpucheck"), code)["commands"]))
        after = kernel.json("%gpucheck")
    else:
        lab.env["SHELL"] = needs.program(where)
        after = check_after(lab, env, where, fix_of(lab.check(env), code)["commands"])
    assert code not in codes(after)
    assert (faults(after), after["frameworks"]["tensorflow"]["gpu"]) == ([], "ready")


@pytest.mark.follows("threads-pinned", "gpu-disabled")
@pytest.mark.parametrize("where", [*SHELLS, "kernel"])
@pytest.mark.parametrize(
    ("code", "staged"),
    [
        ("threads-pinned", facts(variables={"OMP_NUM_THREADS": "1"})),
        ("gpu-disabled", jax(variables={"JAX_PLATFORMS": "cpu"})),
    ],
)
def test_setting_the_variable_ends_a_staged_fault(lab, make_env, code, staged, where):
    """These need more CPUs or another framework than the light suite has. The shell and the kernel are real."""
    if where != "kernel":
        staged = replace(staged, target=Target("python", "/"), host=replace(staged.host, shell=where))
    (finding,) = Report(staged).findings
    assert finding.code == code
    if where == "kernel":
        kernel = lab.kernel_in(make_env("bare", tensorflow=False).with_ipygpu(), **staged.started)
        printed = kernel.run("\n".join([*finding.fix.commands, "!printenv"])).stream("stdout")
    else:
        printed = run_in(lab, where, [*finding.fix.commands, "printenv"], **staged.started)
    variables = dict(line.partition("=")[::2] for line in printed.splitlines())
    assert Report(replace(staged, variables={"started": variables})).findings == ()


@pytest.mark.follows("wrong-environment")
@every_shell
def test_the_other_interpreter_is_ready_when_checked(lab, make_env, shell):
    lab.env["SHELL"] = needs.program(shell)
    terminal_sets(lab, "PATH", f"{make_env('ml').prefix}/bin:/usr/bin:/bin")
    commands = fix_of(lab.check(make_env("bare", tensorflow=False)), "wrong-environment")["commands"]
    assert "TensorFlow 2.21.0 is ready" in run_in(lab, shell, commands)


@pytest.mark.follows("cuda-init-failed")
def test_nvidia_smi_shows_who_has_the_gpu(lab, env):
    owner = lab.start("sleep", "100")
    Scenario(lab, f"cuinit=46;compute_mode=3;procs={owner.pid}:500")
    fix = fix_of(lab.check(env), "cuda-init-failed")
    commands = fix["commands"] or fix["text"].split("`")[1:2]  # where the tests run in a container, it is in the text
    path = f"{lab.driver.parent / 'bin'}:{Path(sys.executable).parent}"
    assert f" {owner.pid} " in run_in(lab, "bash", commands, PATH=path)


def stage_unreachable(lab, env):
    layouts.asker(env.site, without=["cusolver"])


def stage_not_inherited(lab, env):
    terminal_sets(lab, "LD_LIBRARY_PATH", env.move("libcufft.so*", lab.root / "cuda"))


def stage_misspelt(lab, env):
    lab.env["LD_LABRARY_PATH"] = env.move("libcufft.so*", lab.root / "cuda")


def stage_invalid_entry(lab, env):
    env.move("libcufft.so*", lab.home / "cuda")
    lab.env["LD_LIBRARY_PATH"] = lab.library_path("~/cuda")


def stage_shadowed(lab, env):
    old = layouts.library(lab.root / "old/libnvJitLink.so.12", "int older;")
    lab.env["LD_LIBRARY_PATH"] = lab.library_path(old.parent)


def stage_cudnn(release):
    def stage(lab, env):
        path = lab.root / f"system/libcudnn.so.{release}"
        layouts.library(path, soname="libcudnn.so.9", runpath=[env.site / "nvidia/cudnn/lib"])
        path.with_name("libcudnn.so.9").symlink_to(path)
        lab.env["LD_LIBRARY_PATH"] = lab.library_path(path.parent)

    return stage


def stage_libcuda(folder, error):
    def stage(lab, env):
        wrong = layouts.library(lab.root / folder / "libcuda.so.1", f"int cuInit(int flags) {{ return {error}; }}")
        lab.env["LD_LIBRARY_PATH"] = lab.library_path(wrong.parent)

    return stage


def stage_refused_ptxas(lab, env):
    """The only good tools are in a toolkit that nothing points XLA to."""
    toolkit = (env.site / "nvidia/cuda_nvcc").rename(lab.root / "toolkit")
    layouts.write(toolkit / "bin/nvcc", "")
    (lab.root / "cuda/nvvm/libdevice").mkdir(parents=True)
    layouts.ptxas(lab.root / "cuda/bin", "12.3.103")
    lab.env |= {"CUDA_HOME": lab.root / "cuda", "CUDA_PATH": toolkit}
    terminal_sets(lab, "CUDA_HOME", lab.root / "cuda")


def stage_user_site(lab, env):
    settings = env.prefix / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("site-packages = false", "site-packages = true"))
    user_site = lab.home / ".local" / env.site.relative_to(env.prefix)
    layouts.tensorflow_files(user_site, "2.19.0", cuda=False, name="tensorflow-cpu")
    # As in a conda environment, the user's folder must come before the environment's own.
    line = f"import sys; sys.flags.no_user_site or sys.path.insert(0, {str(user_site)!r})\n"
    (env.site / "user.pth").write_text(line)


REPAIRS = {
    "library-unreachable": stage_unreachable,
    "path-not-inherited": stage_not_inherited,
    "variable-misspelt": stage_misspelt,
    "path-entry-invalid": stage_invalid_entry,
    "library-shadowed": stage_shadowed,
    "cudnn-too-old": stage_cudnn("9.1.0"),
    "cudnn-mixed": stage_cudnn("9.8.0"),
    "driver-stub": stage_libcuda("stubs", 34),
    "driver-compat": stage_libcuda("compat", 804),
    "xla-tools-missing": stage_refused_ptxas,
    "framework-shadowed": stage_user_site,
}


@pytest.mark.follows(
    "library-unreachable",
    "path-not-inherited",
    "variable-misspelt",
    "path-entry-invalid",
    "library-shadowed",
    "cudnn-too-old",
    "cudnn-mixed",
    "driver-stub",
    "driver-compat",
    "xla-tools-missing",
    "framework-shadowed",
)
@pytest.mark.parametrize(
    ("code", "shell"),
    [
        *((code, "bash") for code in REPAIRS),
        *((code, shell) for code in ("library-unreachable", "xla-tools-missing") for shell in list(SHELLS)[1:]),
    ],
)
def test_the_repair_works_for_notebooks_and_for_this_shell(lab, env, code, shell):
    lab.env["SHELL"] = needs.program(shell)
    REPAIRS[code](lab, env.with_ipygpu())
    report = lab.check(env)
    assert faults(report) == [code]
    save, *by_hand = fix_of(report, code)["commands"]
    assert len(by_hand) == (2 if code == "xla-tools-missing" else 1)  # the toolkit goes on PATH too
    assert faults(check_after(lab, env, shell, by_hand)) == []
    run_in(lab, shell, [save])
    (saved,) = lab.display_names()
    after = lab.json("check", "--kernel", saved)
    assert (faults(after), after["frameworks"]["tensorflow"]["gpu"]) == ([], "ready")


@pytest.mark.follows("path-set-too-late")
def test_gpufix_loads_what_a_late_library_path_could_not(lab, env):
    folder = env.move("libcufft.so*", lab.root / "cuda")
    kernel = lab.kernel_in(env.with_ipygpu())
    kernel.run(f"%env LD_LIBRARY_PATH={lab.library_path(folder)}")
    assert fix_of(kernel.json("%gpucheck"), "path-set-too-late")["text"].startswith("Run %gpufix (no restart")
    kernel.run("%gpufix")
    assert kernel.value(layouts.opens(env, "libcufft.so.11")) is True


@pytest.mark.follows("commands-from-other-env")
def test_gpufix_makes_shell_escapes_use_the_kernels_python(lab, env):
    layouts.write(lab.root / "bin/python", "").chmod(0o755)
    kernel = lab.kernel_in(env.with_ipygpu())
    assert "%gpufix" in fix_of(kernel.json("%gpucheck"), "commands-from-other-env")["text"]
    kernel.run("%gpufix")
    assert kernel.run("!command -v python").stream("stdout").strip() == str(env.python)


@pytest.mark.commands
@pytest.mark.timeout(600)
@pytest.mark.follows("env-not-activated")
@pytest.mark.parametrize("gives", ["a library", "the compiler", "a setting"])
def test_conda_activate_ends_the_fault(lab, make_env, gives):
    from tests.truth import installs  # it needs fcntl, which Windows lacks

    conda, env = installs.cached("conda-and-pixi", installs.with_conda, ["conda", "pixi"]), make_env("my env")
    env.with_ipygpu()
    if gives == "the compiler":
        toolkit = (env.site / "nvidia/cuda_nvcc").rename(lab.root / "toolkit")
        (lab.root / "empty/nvvm/libdevice").mkdir(parents=True)  # XLA's search ends here, short of the system's toolkit
        lab.env["CUDA_HOME"] = lab.root / "empty"
        env.on_activation(f"export XLA_FLAGS=--xla_gpu_cuda_data_dir={toolkit}")
    elif gives == "a library":
        env.on_activation(f'export LD_LIBRARY_PATH="{env.move("libcufft.so*", lab.root / "cuda")}:$LD_LIBRARY_PATH"')
    else:
        env.on_activation("export CUDA_VISIBLE_DEVICES=0")
    (env.prefix / "conda-meta/history").touch()
    save, activate = fix_of(lab.check(env), "env-not-activated")["commands"]
    set_up = f"source {shlex.quote(str(conda.prefix))}/etc/profile.d/conda.sh"
    after = check_after(lab, env, "bash", [set_up, activate])
    assert "env-not-activated" not in codes(after)
    assert faults(after) == []
    run_in(lab, "bash", [save])
    (saved,) = lab.display_names()
    assert "env-not-activated" not in codes(lab.json("check", "--kernel", saved))
