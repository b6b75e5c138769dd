"""Faults staged on disk, found through the real loader."""

import os
import shutil

import pytest

from tests.support import layouts
from tests.support.lab import codes, evidence, faults


def test_a_healthy_install_is_ready(lab, env):
    report = lab.check(env, LD_LIBRARY_PATH=f"/usr/local/nvidia/lib:{lab.driver}")
    assert faults(report) == []
    assert report["frameworks"] == {"tensorflow": {"version": "2.21.0", "gpu": "ready"}}
    assert report["summary"] == "TensorFlow 2.21.0 is ready for your GPU (Stand-in GPU, driver 580.65.06)."


def test_a_library_off_the_frameworks_own_path_is_found_and_the_command_mends_it(lab, env):
    layouts.asker(env.site, without=["cusolver"])
    report = lab.check(env)
    assert faults(report) == ["library-unreachable"]
    assert str(env.site / "nvidia/cusolver/lib") in evidence(report)
    export = report["findings"][0]["fix"]["commands"][1]
    probe = f"print({layouts.opens(env, 'libcusolver.so.11')})"
    assert lab.run(env.python, "-c", probe).stdout == "False\n"
    assert lab.run("bash", "-c", f'{export}; "$0" -c "$1"', env.python, probe).stdout == "True\n"


def test_cupti_alone_is_a_warning(lab, env):
    env.move("libcupti.so*", lab.root / "cuda/extras/CUPTI/lib64")
    report = lab.check(env, CUDA_HOME=lab.root / "cuda")
    assert (faults(report), report["verdict"]) == (["library-unreachable"], "warning")
    assert report["frameworks"]["tensorflow"]["gpu"] == "ready"


@pytest.mark.parametrize(("major", "expected"), [(12, []), (99, ["library-wrong-version"])])
def test_an_unversioned_cupti_counts_only_if_it_is_the_right_major(lab, env, major, expected):
    env.uninstall("libcupti.so*")
    other = layouts.library(lab.root / f"other/libcupti.so.{major}.3")
    other.with_name("libcupti.so").symlink_to(other)
    assert faults(lab.check(env, LD_LIBRARY_PATH=lab.library_path(other.parent))) == expected


@pytest.mark.parametrize(
    "damage", [lambda data: data[:9000], lambda data: data[:200], lambda data: b"", lambda data: b"x" * 999]
)
def test_a_damaged_file_is_named_with_its_package(lab, env, damage):
    (path,) = env.files("libcufft.so.11")
    path.write_bytes(damage(path.read_bytes()))
    report = lab.check(env)
    assert faults(report) == ["library-damaged"]
    assert str(path) in evidence(report)
    assert report["findings"][0]["fix"]["commands"][0].endswith("--no-deps nvidia-cufft-cu12==12.9")


def test_a_missing_part_of_cudnn_is_found(lab, env):
    env.remove("libcudnn_graph.so.9")
    report = lab.check(env)
    assert faults(report) == ["library-damaged"]
    assert "libcudnn_graph.so.9" in evidence(report)


def test_the_shadowing_copy_is_blamed_and_not_the_library_that_fails(lab, env):
    old = layouts.library(lab.root / "old/libnvJitLink.so.12", "int older;")
    report = lab.check(env, LD_LIBRARY_PATH=lab.library_path(old.parent))
    assert faults(report) == ["library-shadowed"]
    assert "nvJitLink" in report["findings"][0]["title"]
    assert "libcusparse.so.12: undefined symbol" in evidence(report)


@pytest.mark.parametrize(("release", "expected"), [("9.1.0", "cudnn-too-old"), ("9.8.0", "cudnn-mixed")])
def test_another_cudnn_on_the_path(lab, env, release, expected):
    front = layouts.library(
        lab.root / f"sys/libcudnn.so.{release}",
        soname="libcudnn.so.9",
        runpath=[env.site / "nvidia/cudnn/lib"],
    )
    front.with_name("libcudnn.so.9").symlink_to(front)
    assert faults(lab.check(env, LD_LIBRARY_PATH=lab.library_path(front.parent))) == [expected]


def test_two_wheels_that_wrote_one_file(lab, env):
    path = layouts.library(env.files("libcudnn.so.9")[0], "char cu13[9999] = {1};", runpath=["$ORIGIN"])
    layouts.distribution(env.site, "nvidia-cudnn-cu13", "9.24", [path])
    assert faults(lab.check(env)) == ["library-overwritten"]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"LD_LABRARY_PATH": "{home}/cuda"}, "variable-misspelt"),
        ({"LD_LIBRARY_PATH": "~/cuda:{driver}"}, "path-entry-invalid"),
        ({"LD_LIBRARY_PATH": "$HOME/cuda:{driver}"}, "path-entry-invalid"),
        ({"LD_LIBRARY_PATH": '"{home}/cuda":{driver}'}, "path-entry-invalid"),
        ({"LD_LIBRARY_PATH": "{home}/cuda/libcufft.so.11:{driver}"}, "path-entry-invalid"),
        ({"OLD_LD_LIBRARY_PATH": "{home}/cuda", "LIBRARY_PATH": "{home}/cuda"}, "library-missing"),
    ],
)
def test_slips_in_the_library_path(lab, env, variables, expected):
    env.move("libcufft.so*", lab.home / "cuda")
    variables = {name: value.format(home=lab.home, driver=lab.driver) for name, value in variables.items()}
    report = lab.check(env, **variables)
    assert faults(report) == [expected]
    assert codes(report).count(expected) == 1


def test_a_ptxas_that_xla_refuses_is_passed_over(lab, env):
    layouts.ptxas(lab.root / "bad", "12.3.103")
    report = lab.check(env, PATH=lab.root / "bad")
    assert [ptxas["refused"] for ptxas in report["facts"]["installs"]["tensorflow"]["tools"]["ptxas"]] == [
        True,
        False,
    ]


def test_an_empty_libdevice_folder_stops_xlas_search(lab, env):
    (lab.root / "cuda/nvvm/libdevice").mkdir(parents=True)
    assert faults(lab.check(env, "--no-shell", CUDA_HOME=lab.root / "cuda")) == ["xla-tools-missing"]
    assert faults(lab.check(env, CUDA_HOME=lab.root / "cuda")) == ["path-not-inherited"]


def test_without_its_headers_the_libraries_are_unknown(lab, env):
    shutil.rmtree(env.site / "tensorflow/include")
    report = lab.check(env)
    assert (faults(report), report["frameworks"]["tensorflow"]["gpu"]) == ([], "unknown")


def test_a_search_that_hangs_leaves_the_library_unknown(lab, env):
    env.uninstall("libcufft.so*")
    assert faults(lab.check(env)) == ["library-missing"]
    # Opening a pipe that nobody writes to blocks, as a dead mount does.
    (lab.root / "toolkit/lib64").mkdir(parents=True)
    os.mkfifo(lab.root / "toolkit/lib64/libcurand.so.10")
    report = lab.check(env, "--timeout", "4", CUDA_HOME=lab.root / "toolkit")
    assert (faults(report), report["frameworks"]["tensorflow"]["gpu"]) == ([], "unknown")
    assert "other copies" in report["facts"]["unknown"]
