"""`--free` with real tensors on the oldest and the newest Python, which keep tracebacks in different places."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.holders.checks import check_free
from tests.support import needs
from tests.truth import installs

pytestmark = pytest.mark.frameworks
ROOT = Path(__file__).parents[2]
# JAX is the smallest of the three to install.
PACKAGES = ["jax", "jinja2", "nvidia-ml-py", "packaging", "psutil"]


def find_python(version):
    candidates = [ROOT / f".venv-{version}/bin/python", *Path.home().glob(f".pyenv/versions/{version}.*/bin/python")]
    found = next((path for path in candidates if path.exists()), None) or shutil.which(f"python{version}")
    return found or needs.unavailable(f"needs Python {version}: put python{version} on PATH")


@pytest.mark.parametrize(
    ("version", "jupyter"), [("3.10", ["ipython==7.34.0", "ipykernel==6.17.1"]), ("3.13", ["ipykernel"])]
)
def test_free(lab, version, jupyter):
    def build(prefix):
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "--python", find_python(version), prefix], check=True)
        subprocess.run([*uv, "pip", "install", "--python", prefix, *PACKAGES, *jupyter], check=True)

    kernel = lab.kernel_in(installs.cached(f"jax-cpu-{version}", build), PYTHONPATH=ROOT)
    kernel.run("import sys, jax.numpy as jnp")
    assert kernel.value("'%d.%d' % sys.version_info[:2]") == version
    check_free(kernel, "jnp.ones(2**18).block_until_ready()")
