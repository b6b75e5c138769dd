"""Programs that some tests need. Without one they skip and say how to get it; in CI they fail."""

import os
import shutil
from pathlib import Path

import pytest


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name, package=None):
    path = shutil.which(name)
    if path is None:
        unavailable(f"needs {name}: install {package or name} with your system's package manager")
    return path


def chromium():
    """The headless shell where there is one, since it takes much less of the processor."""
    return shutil.which("chromium-headless-shell") or program("chromium")


def package_sources():
    """The variables by which this machine's installers find their index, for a process that gets no others."""
    wanted = ("PIP_", "UV_", "SSL_CERT", "REQUESTS_CA", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
    return {name: value for name, value in os.environ.items() if name.upper().startswith(wanted)}


def python(version):
    root = Path(__file__).parents[2]
    candidates = [root / f".venv-{version}/bin/python", *Path.home().glob(f".pyenv/versions/{version}.*/bin/python")]
    found = next((path for path in candidates if path.exists()), None) or shutil.which(f"python{version}")
    return found or unavailable(f"needs Python {version}: put python{version} on PATH")
