"""Sets up `.venv` and runs one job in it. It needs only Python 3.10 or later.

    python3 dev.py check [OPTION...]   check the Python that ran this, with the options of `ipygpu check`
    python3 dev.py demo [OPTION...]    open the tour in JupyterLab, with its options (in .venv-demo, with TensorFlow)
    python3 dev.py test [OPTION...]    run the tests, with pytest's options
    python3 dev.py hardware [...]      compare ipygpu with a real GPU, using the frameworks of the Python that ran this
    python3 dev.py hardware --prepare  download what that needs into .hardware, for a machine with no network
    python3 dev.py lint                ruff, mypy and import-linter
    python3 dev.py bench NAME [...]    run benchmarks/NAME_speed.py, such as check, memory or terminal
    python3 dev.py npm ARGUMENT...     npm for the sidebar: `ci`, then `run lint` or `run build`

IPYGPU_VENV names another folder to use in place of `.venv`.
"""

import hashlib
import os
import runpy
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = Path(os.environ.get("IPYGPU_VENV") or ROOT / (".venv-demo" if sys.argv[1:2] == ["demo"] else ".venv")).absolute()
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = str(BIN / "python")
ACTIVATED = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"}


def set_up(extra: str) -> None:
    """Install the project with this extra, unless it is there. The sidebar's bundle is copied, so it counts too."""
    inputs = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "labextension/built/sources.sha256"))
    stamp = VENV / f"ipygpu-{extra or 'base'}-{hashlib.sha256(inputs).hexdigest()[:12]}"
    if stamp.exists():
        return
    print(f"Setting up {VENV} ...", file=sys.stderr)
    if not (BIN / ("pip.exe" if os.name == "nt" else "pip")).exists():
        venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
    project = f"{ROOT}[{extra}]" if extra else str(ROOT)
    if subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "--editable", project], stdout=sys.stderr):
        sys.exit(2)
    stamp.touch()


def main(job: str = "", *options: str) -> int:
    if job == "check":
        set_up("")
        flags = {option.partition("=")[0] for option in options}
        has_target = flags & {"--python", "--kernel", "--pid", "--all-kernels"}
        target = [] if has_target else ["--python", sys.executable]
        return subprocess.call([str(BIN / "ipygpu"), "check", *target, *options])
    if job == "demo":
        set_up("demo")
        subprocess.run([PYTHON, ROOT / "binder/postBuild"], check=True)
        os.chdir(ROOT)
        os.execve(PYTHON, [PYTHON, "-m", "jupyterlab", *options], ACTIVATED)  # so that Ctrl-C is Jupyter's to handle
    if job == "hardware":
        # In this Python, which has the frameworks, and with no .venv, which would need a network.
        sys.argv[1:] = options
        runpy.run_module("tests.hardware", run_name="__main__")
    if job == "test":
        runs_slow_suites = "-m" in options and not any(option.startswith("not ") for option in options)
        set_up("dev" if runs_slow_suites else "test")
        workers = min(4, (os.cpu_count() or 1) + 1)  # the tests spend a third of their time waiting
        spread = [f"--numprocesses={workers}", "--dist=worksteal"]  # or one worker gets all the slow browser tests
        return subprocess.call([PYTHON, "-m", "pytest", *spread, *options], cwd=ROOT)
    if job == "lint":
        set_up("dev")
        tools = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])
        return max(subprocess.call([str(BIN / tool), *arguments], cwd=ROOT) for tool, *arguments in tools)
    if job == "bench" and options:
        set_up("dev")
        return subprocess.call([PYTHON, "-m", f"benchmarks.{options[0]}_speed", *options[1:]], cwd=ROOT)
    if job == "npm":
        set_up("dev")
        return subprocess.call(["npm", *options], cwd=ROOT / "labextension", env=ACTIVATED)
    print(__doc__, file=sys.stderr)
    return 2


if __name__ == "__main__":
    if sys.version_info < (3, 10):  # noqa: UP036 - this runs before anything is installed
        sys.exit("ipygpu needs Python 3.10 or later. It can still check an older one: pass --python PATH.")
    sys.exit(main(*sys.argv[1:]))
