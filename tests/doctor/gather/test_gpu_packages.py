"""Packages that ipygpu knows nothing about. Their files are small real libraries, and the real loader is the judge."""

import json
import shutil

import pytest

import ipygpu
from ipygpu.doctor.report import Report
from ipygpu.facts.tasks import Task
from tests.support import layouts, staged
from tests.support.lab import codes, faults

FRAMEWORK = "_ZN10tensorflow3NowEv"
GONE = "_ZN10tensorflow4OnceEv"


def uses(symbol):
    return f"int {symbol}(void); int call(void) {{ return {symbol}(); }}"


def package(env, name, *files, requires=()):
    module = layouts.write(env.site / name / "__init__.py", "raise SystemExit('it must not be imported')\n")
    layouts.distribution(env.site, name, "1.0", [module, *files], requires)
    record = env.site / f"{name}-1.0.dist-info"
    layouts.write(record / "WHEEL", "Tag: cp311-cp311-linux_x86_64\n")
    return record


def linked(env, file, *links, source="int nothing;"):
    return layouts.library(env.site / file, source, options=["-Wl,--no-as-needed"], links=links)


@pytest.fixture
def framework(env):
    path = env.site / "tensorflow/libtensorflow_cc.so.2"
    return layouts.library(path, f"int {FRAMEWORK}(void) {{ return 0; }}")


def loads(lab, env, *paths):
    code = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    return lab.run(env.python, "-c", code, *paths).returncode == 0


def states(report):
    return {name: status["gpu"] for name, status in report["libraries"].items()}


def test_each_kind_of_package_is_as_the_loader_finds_it(lab, env, framework):
    (fft,), elsewhere = env.files("libcufft.so.11"), lab.root / "gone"
    old_fft, plugin = (layouts.library(elsewhere / name) for name in ("libcufft.so.10", "libnvinfer.so.10"))
    big = "char weights[99999] = {1};"
    files = {
        "sound": [linked(env, "sound/ops.so", framework, source=uses(FRAMEWORK))],
        "stale": [linked(env, "stale/ops.so", framework, source=uses(GONE))],
        "lost": [linked(env, "lost/core.so", fft)],
        "older": [linked(env, "older/core.so", old_fft)],
        "preloader": [linked(env, "preloader/core.so", fft)],
        "chooser": [
            linked(env, "chooser/ops_2.so", framework, source=big + uses(GONE)),
            linked(env, "chooser/ops_3.so", framework, source=uses(FRAMEWORK)),
        ],
        "layers": [linked(env, f"layers/conv{size}d.so", framework, source=uses(GONE)) for size in (1, 2, 3)],
        "pluggable": [
            linked(env, "pluggable/ops.so", framework, source=big),
            linked(env, "pluggable/tensorrt.so", framework, plugin),
        ],
        "mostly_cpu": [linked(env, "mostly_cpu/core.so", source=big), linked(env, "mostly_cpu/extra.so", old_fft)],
        "plain": [linked(env, "plain/core.so")],
    }
    for name, own in files.items():
        package(env, name, *own, requires=["nvidia-cufft-cu12"] if name == "preloader" else ())
    shutil.rmtree(elsewhere)

    report = lab.check(env)
    real = {name: any(loads(lab, env, framework, path) for path in files[name]) for name in files}
    real["preloader"] = loads(lab, env, fft, *files["preloader"])
    real["mostly-cpu"] = loads(lab, env, files["mostly_cpu"][1])
    del real["plain"], real["mostly_cpu"]
    assert states(report) == {name: "ready" if works else "blocked" for name, works in real.items()}
    assert {finding["library"]: (finding["code"], finding["severity"]) for finding in report["findings"]} == {
        "stale": ("package-mismatch", "warning"),
        "layers": ("package-mismatch", "warning"),
        "lost": ("library-unreachable", "warning"),
        "older": ("library-wrong-version", "warning"),
        "mostly-cpu": ("library-wrong-version", "info"),
    }
    assert (report["verdict"], report["frameworks"]["tensorflow"]["gpu"]) == ("warning", "ready")
    assert "apart from tensorrt.so" in lab.cli("check", "--python", env.python).stdout

    asked = lab.check(env, "Mostly_CPU", "plain")
    assert [finding["library"] for finding in asked["findings"] if finding["severity"] == "error"] == ["mostly-cpu"]
    assert (asked["frameworks"], states(asked)["plain"]) == (report["frameworks"], "unknown")


def test_a_package_with_builds_for_other_releases_may_need_none(lab, env, framework):
    builds = [linked(env, f"addon/addon_tf{release}.so", framework, source=uses(GONE)) for release in (215, 216)]
    package(env, "addon", *builds)
    report = lab.check(env, "--no-shell")
    assert (states(report), report["findings"]) == ({"addon": "unknown"}, [])


def test_a_saved_kernel_is_repaired_for_a_package(lab, env):
    core = linked(env, "lost/core.so", *env.files("libcufft.so.11"))
    package(env, "lost", core)
    assert not loads(lab, env, core)
    saved = lab.json("fix", "--python", env.with_ipygpu().python)
    assert states(saved["report"]) == {"lost": "ready"}
    lab.kernel(saved["kernel"]).run(f"import ctypes; ctypes.CDLL({str(core)!r})")


def test_a_search_that_ran_out_of_time_says_nothing_of_the_package():
    report = Report(staged.facts(asked=("cupy",), unanswered=staged.timed_out(Task.GPU_PACKAGES)))
    assert report.summary.startswith("It is not known whether cupy can use your GPU")
    assert [finding.code for finding in report.findings] == ["unknown"]


def test_a_kernel_is_repaired_for_a_package_and_explains_its_import(lab, env):
    core = linked(env, "lost/core.so", *env.files("libcufft.so.11"))
    package(env, "lost", core)
    layouts.write(env.site / "lost/__init__.py", f"import ctypes; ctypes.CDLL({str(core)!r})")
    kernel = lab.kernel_in(env.with_ipygpu())
    assert "cuFFT is installed, but lost does not look where it is" in kernel.run("import lost", ok=False).text
    assert kernel.run("%gpucheck lost").text.startswith("✗ lost 1.0 can't use your GPU")
    assert "--require-gpu" in kernel.run("%gpucheck lost --require-gpu", ok=False).stream("stderr")
    assert kernel.json("%gpufix")["status"] == "repaired"
    kernel.run("import lost")
    assert kernel.run("%gpucheck lost").text.startswith("✓ lost 1.0 is ready")


def test_a_failed_import_that_is_not_about_the_gpu_starts_no_check(lab, env):
    layouts.write(env.site / "pictures.py", "import ctypes; ctypes.CDLL('libGLX_none.so.1')")
    layouts.write(env.site / "tables.py", "import not_installed")
    kernel = lab.kernel_in(env.with_ipygpu())
    for module in ("pictures", "tables", "cupy"):
        assert kernel.run(f"import {module}", ok=False).displays == []
    assert not kernel.value("'ipygpu.doctor.diagnosis' in __import__('sys').modules")


def test_a_bad_record_gets_a_line_and_ends_nothing(lab, env, framework):
    def stale(name):
        ops = linked(env, f"{name}/ops.so", framework, source=uses(GONE))
        return package(env, name, ops, requires=["tensorflow", "broken >>= 1", "numpy; no such marker"])

    (stale("unlisted") / "RECORD").unlink()
    (stale("garbled") / "RECORD").write_bytes(b"\0\xff" * 99)
    (stale("nameless") / "METADATA").write_bytes(b"\xff\xfe\0")
    project = lab.root / "my project"
    project.mkdir()
    origin = json.dumps({"url": project.as_uri(), "dir_info": {"editable": True}})
    layouts.write(stale("edited") / "direct_url.json", origin)
    shutil.move(env.site / "edited", project)
    layouts.write(package(env, "sources", requires=["tensorflow"]) / "direct_url.json", origin)
    layouts.write(package(env, "odd") / "direct_url.json", "[1")
    cut = linked(env, "cut/ops.so", framework)
    package(env, "cut", cut, linked(env, "cut/other.so", framework), requires=["tensorflow"])
    cut.write_bytes(cut.read_bytes()[:2000])
    layouts.write(env.site / "file-1.0.dist-info", "not a folder")
    (env.site / "empty-1.0.dist-info").mkdir()
    (env.site / "develop.egg-info").mkdir()

    report = lab.check(env, "sources", "empty", "develop")
    assert "unknown" not in codes(report)
    by_code = {
        code: {found["library"] for found in report["findings"] if found["code"] == code} for code in codes(report)
    }
    assert by_code == {
        "package-mismatch": {"unlisted", "garbled", "nameless", "edited"},
        "package-record-damaged": {"unlisted", "garbled", "nameless", "empty"},
        "library-damaged": {"cut"},
    }
    assert "editable install" in report["facts"]["libraries"]["sources"]["doubt"]
    assert report["verdict"] == "warning"


def test_a_file_of_the_users_that_hides_a_library(lab, env):
    package(env, "xgboost")
    layouts.write(lab.work / "xgboost.py", "")
    (found,) = lab.check(env)["findings"]
    assert (found["code"], found["severity"], found["library"]) == ("framework-shadowed", "warning", "xgboost")


def test_a_kernel_with_only_a_library_is_counted_and_is_not_told_to_install_a_framework(lab, env, make_env):
    alone = make_env("alone", tensorflow=False).with_ipygpu()
    (fft,) = env.files("libcufft.so.11")
    package(alone, "fastops", layouts.library(alone.site / "fastops/core.so", links=[fft], runpath=[fft.parent]))
    lab.register("alone", alone.python)
    survey = lab.json("check", "--all-kernels")
    assert survey["summary"].startswith("1 of ")
    assert survey["kernels"]["alone"]["summary"].startswith("fastops 1.0 is ready for your GPU")
    assert faults(survey["kernels"]["alone"]) == []


def test_a_name_that_is_not_installed(lab, env):
    package(env, "fastops")
    done = lab.cli("check", "--python", env.python, "fastopz", "tensorflow")
    assert done.returncode == 1
    assert done.stdout.startswith("✗ fastopz is not installed here.")
    assert "Did you mean fastops?" in done.stdout


@pytest.mark.parametrize("names", [["cupy==13"], ["../cupy"], [""], [3], ["a" * 999], ["cupy"] * 101])
def test_what_is_not_a_list_of_names_is_refused(names):
    with pytest.raises(ipygpu.IpygpuError, match=r"name of a package|at most 100"):
        ipygpu.check(packages=names)


@pytest.mark.parametrize(
    ("version", "generated", "severity"),
    [
        ("3.20.3", "_runtime_version.ValidateProtobufRuntimeVersion(\n  Domain.PUBLIC,\n  5,\n  28,\n  3,", "error"),
        ("6.33.0", "DESCRIPTOR = _descriptor.FileDescriptor(", "error"),
        ("6.33.0", "_runtime_version.ValidateProtobufRuntimeVersion(\n  Domain.PUBLIC,\n  5,\n  28,\n  3,", "info"),
    ],
)
def test_another_protobuf_counts_only_where_the_generated_code_refuses_it(lab, env, version, generated, severity):
    files = [
        env.site / "tensorflow/python/platform/build_info.py",
        layouts.write(env.site / "tensorflow/a_pb2.py", generated),
    ]
    layouts.distribution(env.site, "tensorflow", "2.21.0", files, ["protobuf>=5.28,<6", "absent; extra == 'more'"])
    layouts.distribution(env.site, "protobuf", version)
    report = lab.check(env, "--no-shell")
    assert [(found["code"], found["severity"]) for found in report["findings"]] == [("requirement-unmet", severity)]
    assert bool(faults(report)) == (report["frameworks"]["tensorflow"]["gpu"] == "blocked")


def test_a_package_is_not_tried_after_its_framework_failed(lab, env, framework):
    package(env, "sound", linked(env, "sound/ops.so", framework, source=uses(FRAMEWORK)))
    layouts.write(env.site / "tensorflow/__init__.py", "raise ImportError('no such symbol')")
    assert states(lab.check(env))["sound"] == "ready"
    report = lab.check(env, "--run")
    assert (faults(report), list(report["facts"]["trials"])) == (["run-failed"], ["tensorflow"])
    assert "sound" in lab.check(env, "sound", "--run")["facts"]["trials"]


def test_a_mismatch_is_only_info_when_the_framework_must_be_replaced():
    libraries = {"fastops": staged.library(mismatch="_C.so needs libcudart.so.12")}
    on_cpu = staged.install("torch", "2.14.1", build={"has_cuda": False, "cuda": None})
    cause, mismatch = Report(staged.facts(on_cpu, libraries=libraries)).findings
    assert (cause.code, cause.severity) == ("cpu-only-build", "error")
    assert (mismatch.code, mismatch.severity, mismatch.fix.commands) == ("package-mismatch", "info", ())
    assert mismatch.fix.text.startswith("First follow the fix for PyTorch")
