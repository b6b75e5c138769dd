"""A user who has a throwaway environment, runs `ipygpu check`, and pastes what it prints into a shell."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import packaging
import psutil

import ipygpu
from tests.commands import pytorch_indexes
from tests.support import needs
from tests.support.envs import Env
from tests.truth import installs

ASK_FRAMEWORK = Path(__file__).parents[1] / "truth/ask_framework.py"
ASK_LIBRARY = ASK_FRAMEWORK.with_name("ask_library.py")
_INSTALLS = re.compile(r"\b(pip (un)?install|conda install|pixi \w+|venv|ipykernel install)\b")
# With these, neither installer can fetch anything.
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}


def install_commands(report):
    """Each with its finding's code, in the order printed."""
    printed = ((finding["code"], line) for finding in report["findings"] for line in finding["fix"]["commands"])
    return [(code, line) for code, line in printed if _INSTALLS.search(line)]


def finding(report, code):
    (found,) = (finding for finding in report["findings"] if finding["code"] == code)
    return found


class User:
    def __init__(self, lab, installer):
        self.lab, self.installer = lab, installer
        self.followed = set()
        self.env = None
        self.wrapper = ()
        self.own_cache = lab.root / "uv-cache"
        self.programs = lab.root / "programs"
        self.programs.mkdir()
        # The installers' settings go only to the shell that the commands are pasted into.
        self.shell_variables = needs.package_sources() | {
            "PATH": f"{self.programs}:{lab.env['PATH']}",
            "PIP_NO_CACHE_DIR": "1",
            "PIP_COMPILE": "0",
        }
        if installer == "uv":
            from uv import find_uv_bin

            (self.programs / "uv").symlink_to(find_uv_bin())
            self.shell_variables["UV_CACHE_DIR"] = _uv("cache", "dir").strip()

    def has(self, *requirements):
        """Make the environment, or add to it. uv does that for both installers, since its hard links take seconds."""
        if self.env is None:
            prefix, python = self.lab.root / "ml", Path(needs.python("3.11")).resolve()
            if self.installer == "uv":
                _uv("venv", "--python", python, prefix)
            else:
                subprocess.run([python, "-m", "venv", "--without-pip", prefix], check=True)
                requirements = ("pip", *requirements)
            self.env = Env(prefix)
        if requirements:
            _uv("pip", "install", "--python", self.env.python, *requirements)

    def has_copy_of(self, env):
        """Quicker than an install, since the copy has the bytecode. uv made it, so uv is its installer."""
        self.env = installs.clone(env, self.lab.root / "ml")

    def removes(self, *names):
        _uv("pip", "uninstall", "--python", self.env.python, *names)

    def has_no_toolkit(self):
        """Hide /usr/local/cuda from this user's processes alone."""
        if os.path.isdir("/usr/local/cuda"):
            if subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
                needs.unavailable("needs `unshare -rm` to hide the system's CUDA toolkit")
            hide = 'for folder in /usr/local/cuda*/; do mount -t tmpfs none "$folder"; done && exec "$@"'
            self.wrapper = ("unshare", "-rm", "sh", "-c", hide, "sh")

    def versions(self):
        names = (path.name.removesuffix(".dist-info").split("-") for path in self.env.site.glob("*.dist-info"))
        return {name.replace("_", "-").lower(): version for name, version in names}

    def ipygpu(self, verb, *arguments):
        return self.lab.run(
            *self.wrapper, sys.executable, "-m", "ipygpu", verb, "--python", self.env.python, *arguments
        )

    def check(self, *arguments):
        done = self.ipygpu("check", "--json", "--timeout", "120", *arguments)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)

    def paste(self, *lines, **variables):
        """As a paste into a terminal, a line is run whether or not the one before it failed. Nothing is answered."""
        variables = self.lab.variables(**self.shell_variables | variables)
        options = {"env": variables, "cwd": self.lab.work, "stdin": subprocess.DEVNULL, "text": True}
        return [subprocess.run(["bash", "-c", line], capture_output=True, check=False, **options) for line in lines]

    def follows(self, report):
        """Run every install command of the report, and give the next report. It has none of those findings."""
        commands = install_commands(report)
        assert commands, report["findings"]
        for code, line in commands:
            # A reinstall can leave a second copy in uv's cache, so it gets one that goes with the test.
            is_reinstall = self.installer == "uv" and "--force-reinstall" in line
            (done,) = self.paste(line, **({"UV_CACHE_DIR": self.own_cache} if is_reinstall else {}))
            assert done.returncode == 0, f"{line}\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}"
            self.followed.add(code)
        facts = report["facts"]
        return self.check(*facts["asked"], *(("--framework", facts["wanted"]) if facts["wanted"] else ()))

    def mends(self, report):
        """Follow the report, and see that no finding whose command was run is left."""
        after = self.follows(report)
        mended = {code for code, _ in install_commands(report)}
        assert not [finding for finding in after["findings"] if finding["code"] in mended]
        return after

    def looks_up(self, report):
        """For commands that need PyTorch's own index: the wheels that they name, from the table of what it holds."""
        facts = report["facts"]
        machine = pytorch_indexes.Machine(
            facts["host"]["system"],
            facts["host"]["machine"],
            facts["interpreter"]["version"],
            facts["cuda"]["cuda"][0],
            [device["capability"] for device in facts["cuda"]["devices"]],
        )
        ((code, line),) = install_commands(report)
        wheels = pytorch_indexes.check(line, machine)
        self.followed.add(code)
        return wheels

    def python(self, code):
        done = self.lab.run(self.env.python, "-c", code)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def asks(self, framework, *, after_gpufix=False):
        """What the real framework says, over the stand-in driver."""
        options, variables = (("fix",), self.with_ipygpu()) if after_gpufix else ((), {})
        done = self.lab.run(*self.wrapper, self.env.python, ASK_FRAMEWORK, framework, *options, **variables)
        assert "asking the framework" in done.stdout, done.stderr
        assert "the script is at fault" not in done.stdout, done.stderr
        if done.returncode:
            return {"gpus": 0, "error": f"died with {done.returncode}: {done.stderr[-300:]}"}
        return json.loads(done.stdout.splitlines()[-1])

    def with_ipygpu(self):
        packages = self.lab.root / "packages"
        packages.mkdir(exist_ok=True)
        for package in (ipygpu, psutil, packaging):
            if not (packages / package.__name__).exists():
                (packages / package.__name__).symlink_to(Path(package.__file__).parent)
        return {"PYTHONPATH": packages}

    def error_in(self, module, *, after_gpufix=False):
        """Why the real library can't get as far as the stand-in driver lets it, or None if it can."""
        options, variables = (("fix",), self.with_ipygpu()) if after_gpufix else ((), {})
        done = self.lab.run(*self.wrapper, self.env.python, ASK_LIBRARY, module, *options, **variables)
        assert done.returncode == 0, done.stderr
        answer = json.loads(done.stdout.splitlines()[-1])
        assert answer.get("repair", "repaired") == "repaired"
        return answer["error"]

    def has_gpu_in(self, framework, **options):
        answer = self.asks(framework, **options)
        assert answer["gpus"] == 1, answer.get("error")
        return answer


def _uv(*arguments):
    done = subprocess.run(
        [sys.executable, "-m", "uv", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
