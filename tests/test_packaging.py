"""Installed the way users would install it, and run outside the checkout."""

import json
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
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", env.python, *requirements], check=True
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run(
        [sys.executable, "-m", "build", "--installer=uv", "--outdir", folder, ROOT], check=True, capture_output=True
    )
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs(lab, env, wheel, source):
    needs.program("git")
    layouts.asker(env.site, without=["cusolver"])
    guest = Env.create(lab.root / "guest")
    install(guest, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    done = lab.run(guest.prefix / "bin/ipygpu", "check", "--python", env.python, "--json")
    assert faults(json.loads(done.stdout)) == ["library-unreachable"]
    html = lab.run(guest.python, "-c", "import ipygpu; print(ipygpu.__file__, ipygpu.check().to_html())").stdout
    assert str(guest.site) in html
    assert "no-framework" in html


def test_it_upgrades_nothing_in_an_old_environment_and_works_there(lab, env, wheel):
    old = [
        "ipython==7.34.0",
        "ipykernel==6.17.1",
        "jupyter_client==6.1.12",
        "jinja2==3.0.0",
        "packaging==21.0",
        "psutil==5.9.4",
        "rich==12.0.0",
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
