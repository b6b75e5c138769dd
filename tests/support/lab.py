"""A user's machine in a temporary folder: a home, a set of variables, and the stand-in driver."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.kernels import Kernel

KERNEL_ARGUMENTS = ["-m", "ipykernel_launcher", "-f", "{connection_file}"]


def faults(report):
    """The codes of the errors and warnings, in order."""
    return [finding["code"] for finding in report["findings"] if finding["severity"] != "info"]


def codes(report):
    return [finding["code"] for finding in report["findings"]]


def evidence(report, index=0):
    return "\n".join(report["findings"][index]["evidence"])


class Lab:
    def __init__(self, root, driver):
        self.root = root
        self.driver = driver
        self.home, self.work, self.temporary = (root / name for name in ("home", "work", "tmp"))
        for folder in (self.home, self.work, self.temporary):
            folder.mkdir()
        self.kernels = self.home / ".local/share/jupyter/kernels"
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.temporary),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "PATH": "/usr/bin:/bin",
            "LD_LIBRARY_PATH": str(driver),
        }
        self._cleanups = []

    def library_path(self, *folders):
        """A value for LD_LIBRARY_PATH that has the driver as well."""
        return os.pathsep.join(map(str, (*folders, self.driver)))

    def variables(self, **changes):
        """A change to None takes the variable away."""
        return {name: str(value) for name, value in (self.env | changes).items() if value is not None}

    def bashrc(self, text):
        (self.home / ".bashrc").write_text(text + "\n")

    def run(self, *argv, **changes):
        return subprocess.run(
            list(map(str, argv)),
            env=self.variables(**changes),
            cwd=self.work,
            capture_output=True,
            text=True,
            check=False,
        )

    def start(self, *argv, **changes):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            list(map(str, argv)), env=self.variables(**changes), cwd=self.work, text=True, **pipes
        )
        self._cleanups.append(lambda: (process.kill(), process.communicate()))
        return process

    def cli(self, *arguments, **changes):
        return self.run(sys.executable, "-m", "ipygpu", *arguments, **changes)

    def json(self, *arguments, **changes):
        done = self.cli(*arguments, "--json", **changes)
        assert done.returncode in (0, 1), done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout)

    def check(self, env, *arguments, **changes):
        return self.json("check", "--python", env.python, *arguments, **changes)

    def register(self, name, python, argv=None, **more):
        folder = self.kernels / name
        folder.mkdir(parents=True)
        spec = {
            "argv": argv or [str(python), *KERNEL_ARGUMENTS],
            "display_name": name.title(),
            "language": "python",
        }
        (folder / "kernel.json").write_text(json.dumps(spec | more))
        return folder

    def display_names(self):
        """What the kernel picker shows for each of the user's kernels."""
        files = self.kernels.glob("*/kernel.json")
        return {file.parent.name: json.loads(file.read_text())["display_name"] for file in files}

    def kernel(self, name, **changes):
        """A real kernel, started by a process that has this lab's variables, as a server would."""
        kernel = Kernel(name, self.variables(**changes), self.work)
        self._cleanups.append(kernel.stop)
        return kernel

    def kernel_in(self, env, **changes):
        self.register("ml", env.python)
        kernel = self.kernel("ml", **changes)
        kernel.run("%load_ext ipygpu")
        return kernel

    def snapshot(self):
        """Every file and folder that could belong to a kernelspec."""
        top = self.home / ".local"
        paths = [path for path in top.rglob("*") if "runtime" not in path.parts]
        return {str(path): Path(path).read_bytes() if path.is_file() else None for path in paths}

    def on_close(self, stop):
        self._cleanups.append(stop)

    def close(self):
        with ExitStack() as stack:  # one that fails must not leave the others running
            for stop in self._cleanups:
                stack.callback(stop)
