"""The packages that the suite needs, as wheels in a folder that can be carried to a machine with no network.

This file uses only the standard library, since it runs before any of them is there.
"""

import ast
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / ".hardware"
MOST_BYTES = 30_000_000
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
# Versions 7.0 to 7.3 can leave a request unread if it arrives during a reply, and a test then hangs.
IPYKERNEL = "ipykernel!=7.0.*,!=7.1.*,!=7.2.*,!=7.3.*"
# Add here what a new claim needs besides ipygpu's own dependencies.
FOR_THE_TESTS = (IPYKERNEL, "pytest>=8", "pytest-timeout")
# pip reads the conditions on a dependency for its own Python, so it would miss these for an older one.
_FOR_OLDER_PYTHONS = ("exceptiongroup", "tomli", "typing_extensions")
# numpy comes with the frameworks, and would fill half the folder for each Python. A kernel runs without the rest.
_NOT_CARRIED = ("numpy", "debugpy", "jedi", "parso", "jupyterlab_widgets", "widgetsnbextension")


class PackagesError(Exception):
    """The packages can't be had. The message says what to do."""


def requirements():
    # Python 3.10 has no TOML reader, and a list of strings reads the same in Python.
    listed = re.search(r"^dependencies = (\[.*?^\])", (ROOT / "pyproject.toml").read_text(), re.MULTILINE | re.DOTALL)
    return [*ast.literal_eval(listed[1]), *FOR_THE_TESTS]


def prepare(machine):
    """Fill the folder for every Python on Linux, and return its size in bytes."""
    shutil.rmtree(FOLDER, ignore_errors=True)
    wanted = [line for line in requirements() if _name(line) not in _NOT_CARRIED]
    tags = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("2014", "_2_17", "_2_24", "_2_26", "_2_28")]
    for python in PYTHONS:
        options = [*tags, f"--python-version={python}", *wanted, *_FOR_OLDER_PYTHONS]
        _download(_index("linux", machine, python), options, _NOT_CARRIED)
    size = sum(path.stat().st_size for path in FOLDER.iterdir())
    if size > MOST_BYTES:
        raise PackagesError(f"{FOLDER} takes {size / 1e6:.1f} MB, and must stay under {MOST_BYTES / 1e6:.0f} MB.")
    return size


def provide(site):
    """Make importable, here and in child processes, whatever this Python lacks. It is unpacked into `site`."""
    for_this_system = [line for line in requirements() if "sys_platform" not in line or sys.platform in line]
    if not all(_is_installed(_name(line)) for line in for_this_system):
        for wheel in _wheels():
            _unpack(wheel, site)
    # Nothing in `site` has a namesake in this Python, so its place on the path hides nothing.
    sys.path.append(str(site))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH"), str(site)]))
    importlib.invalidate_caches()


def _name(requirement_or_wheel):
    end = "-" if requirement_or_wheel.endswith(".whl") else "[<>=!~; "
    return re.match(f"[^{re.escape(end)}]+", requirement_or_wheel)[0].lower()


def _index(system, machine, python):
    """The file that lists the wheels for one kind of Python."""
    return FOLDER / f"{system}-{machine}-{python}.json"


def _wheels():
    index = _index(sys.platform, platform.machine(), ".".join(platform.python_version_tuple()[:2]))
    if not index.exists() or json.loads(index.read_text())["requirements"] != requirements():
        print(f"{FOLDER} has no up-to-date packages for this Python. Downloading them ...", file=sys.stderr)
        _download(index, requirements())
    return [FOLDER / name for name in json.loads(index.read_text())["wheels"]]


def _download(index, arguments, left_out=()):
    with tempfile.TemporaryDirectory() as scratch:
        wheels = Path(scratch, "wheels")
        command = [_python_with_pip(scratch), "-m", "pip", "download", "-qq", "--disable-pip-version-check"]
        if subprocess.call([*command, "--retries=1", "--only-binary=:all:", f"--dest={wheels}", *arguments]):
            raise PackagesError(
                "pip could not download the packages that the suite needs. On a machine with a network, run "
                f"`python3 dev.py hardware --prepare`, then copy the folder {FOLDER.name} into this clone."
            )
        names = sorted(wheel.name for wheel in wheels.iterdir() if _name(wheel.name) not in left_out)
        FOLDER.mkdir(exist_ok=True)
        for name in names:
            shutil.copyfile(wheels / name, FOLDER / name)
    index.write_text(json.dumps({"requirements": requirements(), "wheels": names}, indent=1))


def _python_with_pip(scratch):
    if importlib.util.find_spec("pip") or not importlib.util.find_spec("ensurepip"):
        return sys.executable
    venv.create(Path(scratch, "pip"), with_pip=True, symlinks=os.name != "nt")
    return str(Path(scratch, "pip", "Scripts" if os.name == "nt" else "bin", "python"))


def _is_installed(distribution):
    return any(True for _ in importlib.metadata.distributions(name=distribution))


def _unpack(wheel, site):
    if _is_installed(_name(wheel.name)):
        return
    with zipfile.ZipFile(wheel) as archive:
        tops = {name: name.partition("/")[0].removesuffix(".py") for name in archive.namelist()}
        # Another distribution can have a module of the same name, as `pynvml` does with `nvidia-ml-py`'s.
        taken = {top for top in set(tops.values()) if top.isidentifier() and _is_importable(top)}
        archive.extractall(site, [name for name, top in tops.items() if top not in taken])


def _is_importable(module):
    """A namespace, such as `google`, does not count: it can take in one more package."""
    spec = importlib.util.find_spec(module)
    return spec is not None and spec.origin is not None
