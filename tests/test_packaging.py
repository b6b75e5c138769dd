"""Installed the way users would install it, and run outside the checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import layouts, needs
from tests.support.envs import Env
from tests.support.lab import faults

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
def test_it_installs_and_runs(lab, env, wheel, source, desk):
    layouts.asker(env.site, without=["cusolver"])
    guest = Env.create(lab.root / "guest")
    install(guest, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    done = lab.run(guest.prefix / "bin/ipygpu", "check", "--python", env.python, "--json")
    assert faults(json.loads(done.stdout)) == ["library-unreachable"]
    html = lab.run(guest.python, "-c", "import ipygpu; print(ipygpu.__file__, ipygpu.check().to_html())").stdout
    assert str(guest.site) in html
    assert "no-framework" in html

    install(guest, "jupyterlab")
    desk.serve(python=guest.python, STANDIN="used_mib=1024")
    desk.visit()
    desk.open_sidebar()
    desk.sidebar.get_by_text("1.0 / 16.0 GiB").wait_for()


def test_it_upgrades_nothing_in_an_old_environment_and_works_there(lab, env, wheel):
    old = [
        "ipython==7.34.0",
        "ipykernel==6.17.1",
        "jupyter_client==6.1.12",
        "jinja2==3.0.0",
        "packaging==21.0",
        "psutil==5.9.4",
        "rich==12.0.0",
        "ipywidgets==7.7.1",
        "plotly==5.0.0",
        "nvidia-ml-py==12.550.52",
        "numpy<2",
        "protobuf==3.19.6",
    ]
    layouts.asker(env.site, without=["cusolver"])
    install(env, *old)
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
    assert "Stand-in GPU" in kernel.run("%gpuwatch --widget").displays[0]["text/html"]
    assert "a newer panel has taken over" in str(kernel.run("%gpuwatch --no-widget").displays)
    assert kernel.run("%%capture\nimport time; time.sleep(2.5)").of("update_display_data")
    assert "application/vnd.plotly.v1+json" in kernel.run("import ipygpu; ipygpu.watch().figure()").displays[-1]
