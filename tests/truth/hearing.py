"""Puts one staged install to both ipygpu and the real framework, and compares their answers."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from string import Template

import packaging
import psutil

import ipygpu
from tests.support.lab import faults

JUDGE = Path(__file__).with_name("judge.py")
LISTING, MAPPED, SEARCH, SOURCE = "the listing", "the mapped library", "XLA's own search", "the cited source"
# What these stop comes after the listing, so the listing can't speak to them.
AFTER_LISTING = {"cudnn-too-old", "xla-tools-missing", "gpu-too-old", "gpu-too-new", "jax-plugin-mismatch"}


@dataclass
class Hearing:
    lab: object
    env: object
    install: str
    record: object
    wrapper: tuple = ()

    @property
    def framework(self):
        return self.install.partition("-")[0]

    def ask_ipygpu(self, *arguments, **variables):
        done = self.lab.run(*self.wrapper, sys.executable, "-m", "ipygpu", *arguments, "--json", **variables)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)

    def ask_framework(self, *options, start=None, **variables):
        done = self.lab.run(*self.wrapper, *(start or [self.env.python]), JUDGE, self.framework, *options, **variables)
        if done.returncode:
            return {"gpus": 0, "mapped": [], "error": f"died with {done.returncode}: {done.stderr[-300:]}"}
        return json.loads(done.stdout.splitlines()[-1])

    def hear(self, judge, expected=None, **variables):
        """`expected` is the first fault that ipygpu must name, or "" for none. None leaves it to the judge."""
        self.record("install", self.install)
        self.record("judge", judge)
        report = self.ask_ipygpu("check", "--python", self.env.python, **variables)
        real = self.ask_framework(**variables)
        errors = [it["code"] for it in report["findings"] if it["severity"] == "error"]
        assert "unknown" not in [it["code"] for it in report["findings"]]
        if judge != SOURCE:
            is_blocked = bool(set(errors) - AFTER_LISTING) or "no-gpu" in faults(report)
            assert is_blocked == (real["gpus"] == 0), (report["findings"], real.get("error"))
            self._compare_files(report, real)
        if expected is not None:
            named = [code for code in faults(report) if code == expected or code in errors]
            assert named[:1] == ([expected] if expected else []), report["findings"]
        if any(it["fix"]["automatic"] for it in report["findings"] if it["severity"] != "info"):
            self._confirm_repairs(variables)
        return report, real

    def _compare_files(self, report, real):
        install = report["facts"]["installs"][self.framework]
        for lookup in install["lookups"] or ():
            predicted = lookup["substitute"] or lookup["path"]
            name = lookup["soname"].partition(".so")[0] + ".so"
            mapped = [path for path in real["mapped"] if os.path.basename(path).startswith(name)]
            if mapped and real["gpus"]:
                assert os.path.realpath(predicted or "") in mapped, lookup
        tools = install["tools"]
        if tools and "libdevice" in real:
            assert real["libdevice"] == (tools["libdevice"] and os.path.realpath(tools["libdevice"]))
        if tools and "ptxas" in real:
            accepted = [os.path.realpath(it["path"]) for it in tools["ptxas"] if not it["refused"]]
            assert real["ptxas"] == next(iter(accepted), None)

    def _confirm_repairs(self, variables):
        """Both kinds: in the process before the import, and by a saved kernel with no ipygpu in it."""
        self.record("repaired", True)
        guest = self.lab.root / "guest"
        guest.mkdir()
        for package in (ipygpu, psutil, packaging):
            (guest / package.__name__).symlink_to(Path(package.__file__).parent)
        live = self.ask_framework("fix", **variables | {"PYTHONPATH": guest})
        assert live["repair"] == "repaired"
        # With no /dev/nvidia*, JAX stays on the CPU, and saying so is right.
        assert live["faults_afterwards"] == ["restart-needed"] * (self.framework == "jax")

        (self.env.site / "ipykernel").mkdir(exist_ok=True)  # its presence is checked; the judge takes its place
        saved = self.ask_ipygpu("fix", "--python", self.env.python, **variables)
        assert saved["report"]["frameworks"][self.framework]["gpu"] == "ready"
        folder = self.lab.kernels / saved["kernel"]
        spec = json.loads((folder / "kernel.json").read_text())
        start = [word.replace("{resource_dir}", str(folder)) for word in spec["argv"][: spec["argv"].index("-m")]]
        base = self.lab.variables(**variables)
        own = {name: Template(value).safe_substitute(base) for name, value in spec["env"].items()}
        restarted = self.ask_framework(start=start, **variables | own)
        for real in (live, restarted):
            assert real["gpus"] > 0, real.get("error")
            assert all(real.get(tool, True) for tool in ("libdevice", "ptxas"))
        self._compare_files(saved["report"], restarted)
