"""`--free` with real tensors on the oldest and the newest Python, which keep tracebacks in different places."""

from pathlib import Path

import pytest

from tests.gpumem.checks import check_free
from tests.truth import installs

pytestmark = pytest.mark.frameworks
ROOT = Path(__file__).parents[2]
# JAX is the smallest of the three to install.
PACKAGES = ["jax", "jinja2", "nvidia-ml-py", "packaging", "psutil"]


@pytest.mark.parametrize(
    ("version", "jupyter"), [("3.10", ["ipython==7.34.0", "ipykernel==6.17.1"]), ("3.13", ["ipykernel"])]
)
def test_free(lab, version, jupyter):
    env = installs.cached(f"jax-cpu-{version}", installs.with_uv, version, PACKAGES + jupyter)
    kernel = lab.kernel_in(env, PYTHONPATH=ROOT)
    kernel.run("import sys, jax.numpy as jnp")
    assert kernel.value("'%d.%d' % sys.version_info[:2]") == version
    check_free(kernel, "jnp.ones(2**18).block_until_ready()")
