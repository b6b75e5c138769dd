"""Installed the way users would install it, and run outside the checkout."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.support import layouts, needs
from tests.support.captures import xplane
from tests.support.envs import Env
from tests.support.lab import faults
from tests.truth import installs

pytestmark = [pytest.mark.packaging, pytest.mark.timeout(900)]
ROOT = Path(__file__).parents[1]


def install(env, *requirements):
    """With only git and what its scripts call on PATH, so that a build that needed Node would fail."""
    tools = env.prefix / "tools"
    if not tools.exists():
        tools.mkdir()
        for name in ("git", "basename", "sed", "uname"):
            (tools / name).symlink_to(needs.program(name))
    command = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", env.python, *requirements]
    subprocess.run(command, env=os.environ | {"PATH": str(tools)}, check=True)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--installer=uv", "--outdir", folder, ROOT], check=True, capture_output=True
    )
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs(lab, env, wheel, source, ui):
    layouts.asker(env.site, without=["cusolver"])
    installed = Env.create(lab.root / "installed")
    install(installed, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    done = lab.run(installed.prefix / "bin/ipygpu", "check", "--python", env.python, "--json")
    assert faults(json.loads(done.stdout)) == ["library-unreachable"]
    html = lab.run(installed.python, "-c", "import ipygpu; print(ipygpu.__file__, ipygpu.check().to_html())").stdout
    assert str(installed.site) in html
    assert "no-framework" in html

    install(installed, *(lower_bounds("lab") + lower_bounds("proxy") if source == "wheel" else ["jupyterlab"]))
    ui.serve(python=installed.python, STANDIN="used_mib=1024")
    ui.visit()
    ui.open_sidebar()
    ui.sidebar.get_by_text("1.0 / 16.0 GiB").wait_for()
    if source == "wheel":
        assert ui.server.request(f"proxy/{ui.server.port}/user/a/api")[0] == 200


def lower_bounds(extra=None):
    declared = [Requirement(line) for line in importlib.metadata.requires("ipygpu")]
    if extra:
        wanted = [package for package in declared if package.marker and package.marker.evaluate({"extra": extra})]
    else:
        wanted = [package for package in declared if not package.marker]
    return [f"{package.name}=={next(iter(package.specifier)).version}" for package in wanted]


def test_it_upgrades_nothing_at_its_lower_bounds_and_works_there(lab, layout, wheel):
    installs.with_uv(lab.root / "old", "3.10", [*lower_bounds(), "ipykernel==6.17.1"])
    env = Env(lab.root / "old")
    shutil.copytree(layout, env.site, dirs_exist_ok=True)
    layouts.asker(env.site, without=["cusolver"])
    before = set(env.site.glob("*.dist-info"))
    install(env, wheel)
    assert [path.name.partition("-")[0] for path in set(env.site.glob("*.dist-info")) ^ before] == ["ipygpu"]
    kernel = lab.kernel_in(env)
    assert "cuSOLVER is installed" in kernel.run("%gpucheck").text
    assert "ml" in kernel.json("%gpucheck --all-kernels")["kernels"]
    assert (
        "cuSOLVER"
        in kernel.run("raise ImportError('libcusolver.so.11: cannot open shared object file')", ok=False).text
    )
    assert kernel.json("%gpufix")["status"] == "repaired"
    assert kernel.json("%gpufix --save")["status"] == "saved"
    assert kernel.json("%gpumem")["devices"][0]["name"] == "Stand-in GPU"
    assert kernel.run("%%gpumem\n6 * 7").of("execute_result")[0]["data"]["text/plain"] == "42"
    kernel.run("%gpumem --track")
    kernel.run("1")
    assert "application/vnd.plotly.v1+json" in kernel.run("%gpumem --no-track").displays[-1]
    (lab.work / "t.xplane.pb").write_bytes(xplane({"/device:GPU:0": {"Stream #1": [("gemm", 0, 90)]}}))
    summary, timeline = kernel.run("%gpuprofile t.xplane.pb").displays
    assert ("gemm" in summary["text/html"], "application/vnd.plotly.v1+json" in timeline) == (True, True)
    assert kernel.value("len(__import__('ipygpu').load_profile('t.xplane.pb').figure().data)") == 1
    assert "Stand-in GPU" in kernel.run("%gpuwatch --widget").displays[0]["text/html"]
    assert "a newer panel has taken over" in str(kernel.run("%gpuwatch --no-widget").displays)
    assert kernel.run("%%capture\nimport time; time.sleep(2.5)").of("update_display_data")
    assert (
        "application/vnd.plotly.v1+json"
        in kernel.run("import ipygpu; ipygpu.watch().figure()").of("display_data")[-1]["data"]
    )
