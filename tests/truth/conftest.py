import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.lab import Lab
from tests.truth import installs
from tests.truth.comparison import Comparison


def pytest_generate_tests(metafunc):
    """A module's INSTALLS is the start of the names of the installs that it applies to."""
    if "install" in metafunc.fixturenames:
        names = [name for name in installs.chosen(metafunc.config) if name.startswith(metafunc.module.INSTALLS)]
        left_out = pytest.param(None, marks=pytest.mark.skip(reason=f"add {metafunc.module.INSTALLS} to --installs"))
        metafunc.parametrize("install", names or [left_out])


@pytest.fixture
def lab(driver):
    """Beside the cache, because hard links can't cross file systems."""
    installs.CACHE.mkdir(parents=True, exist_ok=True)
    lab = Lab(Path(tempfile.mkdtemp(prefix="lab-", dir=installs.CACHE)), driver)
    yield lab
    lab.close()
    shutil.rmtree(lab.root)


@pytest.fixture
def env(lab, install):
    return installs.clone(installs.get(install), lab.root / "ml")


@pytest.fixture
def comparison(lab, env, install, record_property):
    return Comparison(lab, env, install, record_property)


@pytest.fixture
def no_system_toolkit(comparison):
    """Hide /usr/local/cuda from this test's processes alone."""
    if os.path.isdir("/usr/local/cuda"):
        if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
            pytest.skip("needs `unshare -rm` to hide the system's CUDA toolkit")
        comparison.wrapper = (
            "unshare",
            "-rm",
            "sh",
            "-c",
            'mount -t tmpfs none /usr/local/cuda/ && exec "$@"',
            "sh",
        )
