"""The libraries of which only conda-forge has a CUDA build. micromamba runs the commands, because it is quicker."""

from dataclasses import replace

import pytest

from ipygpu.doctor.rules import judge
from ipygpu.facts import Unmet
from tests.support import needs, staged
from tests.support.envs import Env
from tests.support.lab import faults
from tests.truth import installs

pytestmark = [pytest.mark.commands, pytest.mark.timeout(1200), pytest.mark.parametrize("installer", ["conda"])]


@pytest.fixture
def user(user):
    (user.programs / "conda").symlink_to(needs.program("micromamba"))
    user.shell_variables |= {
        "MAMBA_ALWAYS_YES": "true",
        "MAMBA_ROOT_PREFIX": user.lab.root / "mamba",
        "CONDA_OVERRIDE_CUDA": "12.9",
    }
    return user


def run(user, line):
    (done,) = user.paste(line)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def create(user, *specs):
    prefix = user.lab.root / "ml"
    run(user, f"CONDA_OVERRIDE_CUDA= conda create --prefix {prefix} -c conda-forge python=3.11 {' '.join(specs)}")
    user.env = Env(prefix)


@pytest.mark.follows("cpu-only-build")
def test_condas_cpu_builds_of_the_tree_libraries(user):
    create(user, "lightgbm", "py-xgboost")
    for name in ("lightgbm", "xgboost"):
        report = user.check(name)
        assert faults(report) == ["cpu-only-build"]
        assert user.error_in(name)
        report = user.follows(report | {"findings": report["findings"][:1]})
        assert (faults(report), report["libraries"][name]["gpu"]) == ([], "ready")
        assert user.error_in(name) is None


@pytest.mark.follows("nvvm-missing")
def test_condas_numba(user):
    create(user, "numba")
    user.has_no_toolkit()
    user.lab.env["STANDIN"] = "driver=575.51.03;cuda=12090"
    report = user.check("numba")
    assert faults(report) == ["nvvm-missing"]
    assert user.error_in("numba")
    assert user.mends(report)["libraries"]["numba"]["gpu"] == "ready"
    assert user.error_in("numba") is None


def test_llama_cpp(user):
    create(user, "llama-cpp-python=0.3.16")
    report = user.check("llama_cpp", "--run")
    assert faults(report) == ["cpu-only-build"]
    assert report["facts"]["trials"]["llama-cpp-python"]["on_gpu"] is False
    assert "no CUDA" in user.error_in("llama_cpp")

    run(user, f"conda install --prefix {user.env.prefix} -c conda-forge --no-deps 'llama.cpp=6800=cuda126*'")
    report = user.check()
    assert [finding["library"] for finding in report["findings"] if finding["severity"] == "warning"] == [
        "llama-cpp-python"
    ]
    assert ".so.12" in user.error_in("llama_cpp")

    user.lab.env["LD_LIBRARY_PATH"] = user.lab.library_path(*installs.get("tensorflow-2.21.0").library_folders)
    report = user.check()
    assert (faults(report), report["libraries"]["llama-cpp-python"]["gpu"]) == ([], "ready")
    assert user.error_in("llama_cpp") is None


@pytest.mark.follows("c-compiler-missing", "requirement-unmet")
def test_conda_forge_has_what_a_library_lacks(user):
    """These commands are solved, and not carried out."""
    create(user)
    cases = {
        "gcc": staged.library("triton", compiler=None, CC=None),
        "numpy": staged.library(installer="conda", unmet=(Unmet("numpy", "<2,>=1.22", "2.1.3", "a file says so"),)),
    }
    for brought, library in cases.items():
        facts = staged.facts(libraries={library.build.name: library}, cuda={"cuda": (12, 9)})
        facts = replace(facts, interpreter=replace(facts.interpreter, prefix=str(user.env.prefix), manager="conda"))
        (found,) = judge(facts).findings
        assert f"+ {brought}" in run(user, f"{found.fix.commands[0]} --dry-run")
        user.followed.add(found.code)
