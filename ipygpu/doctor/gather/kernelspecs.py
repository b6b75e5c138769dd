"""Registered kernels, resolved as their server would resolve them. Nothing in a spec is executed."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from string import Template
from typing import Any

from ipygpu.doctor.gather.subjects import Subject, import_flags
from ipygpu.doctor.launcher import LINKS_FOLDER, Launch
from ipygpu.errors import IpygpuError
from ipygpu.facts import Target
from ipygpu.system.pythons import Server, find_server, is_python, python_in


@dataclass(frozen=True)
class Spec:
    name: str
    folder: str
    argv: tuple[str, ...]
    env: dict[str, str]
    document: dict[str, Any]
    """All of kernel.json."""

    @property
    def record(self) -> Any:
        """Present in a spec that ipygpu saved."""
        return self.document.get("metadata", {}).get("ipygpu")

    @property
    def launch(self) -> Launch | None:
        return None if self.record is None else Launch.from_record(self.record)

    @property
    def command(self) -> tuple[str, ...]:
        """The kernel's own command, without `env A=B` or our launcher in front."""
        if self.launch and self.launch.activate:
            return self.argv[3:] if self.argv[1:2] == ("-I",) else self.argv[2:]  # launch.py, or launch.sh
        return self.argv[1 + len(self.assignments) :] if os.path.basename(self.argv[0]) == "env" else self.argv

    @property
    def wrapper(self) -> str | None:
        """The program that it starts, if that is not Python."""
        return None if self.command and is_python(self.command[0]) else os.path.basename(self.argv[0])

    @property
    def assignments(self) -> list[tuple[str, str]]:
        pairs = []
        for argument in self.argv[1:] if os.path.basename(self.argv[0]) == "env" else ():
            if not re.match(r"\w+=", argument):
                break
            name, _, value = argument.partition("=")
            pairs.append((name, value))
        return pairs


def _prefix_of(python: str) -> str:
    folder = os.path.dirname(python)
    return os.path.dirname(folder) if os.path.basename(folder) in ("bin", "Scripts") else folder


def registered() -> dict[str, str]:
    """Name to folder, as this kernel's server sees them, or as a server started from here would."""
    from jupyter_client.kernelspec import KernelSpecManager

    manager = KernelSpecManager()
    server = find_server(os.environ)
    if server and server.python:
        ours, theirs = (
            os.path.join(top, "share", "jupyter", "kernels") for top in (sys.prefix, _prefix_of(server.python))
        )
        manager.kernel_dirs = [theirs if folder == ours else folder for folder in manager.kernel_dirs]
    try:
        return dict(sorted(manager.find_kernel_specs().items()))
    except OSError as error:
        raise IpygpuError(f"Jupyter can't list its kernels: {error}") from None


def find(name: str) -> Spec:
    folders = registered()
    if name.lower() not in folders:
        raise IpygpuError(f"There is no kernel named {name!r}. Registered kernels: {', '.join(folders) or 'none'}.")
    return read(name.lower(), folders[name.lower()])


def read(name: str, folder: str) -> Spec:
    from jupyter_client.kernelspec import KernelSpec
    from traitlets import TraitError

    path = os.path.join(folder, "kernel.json")
    try:
        if name == "python3" and not os.path.exists(path):  # ipykernel's built-in one
            argv = ["python", "-m", "ipykernel_launcher", "-f", "{connection_file}"]
            document = {"argv": argv, "display_name": "Python 3", "language": "python"}
        else:
            with open(path, encoding="utf-8") as file:
                document = json.load(file)
        spec = KernelSpec(resource_dir=folder, **document)
        if not spec.argv or not all(isinstance(text, str) for text in (*spec.argv, *spec.env.values())):
            raise ValueError("argv must be a list of strings, and each value in env a string")
    except (OSError, ValueError, TypeError, TraitError) as error:
        raise IpygpuError(f"Jupyter can't start the kernel {name!r}: {path} is not valid ({error}).") from None
    # On Windows, `Path` and `PATH` are one variable.
    env = {key.upper() if sys.platform == "win32" else key: value for key, value in spec.env.items()}
    return Spec(name, folder, tuple(spec.argv), env, document)


def with_wrapper(subject: Subject) -> Subject:
    """Notes the wrapper of a running kernel, so that no fix offers to save a copy of that kernel."""
    target = subject.target
    if target.kernel_name and target.kind in ("this", "pid"):
        with suppress(IpygpuError):  # VS Code and nb_conda_kernels make their kernelspecs up
            return replace(subject, target=replace(target, wrapper=find(target.kernel_name).wrapper))
    return subject


def subject_for(spec: Spec) -> Subject:
    provisioner = spec.document.get("metadata", {}).get("kernel_provisioner")
    if isinstance(provisioner, dict) and provisioner.get("provisioner_name") not in (
        None,
        "local-provisioner",
    ):
        raise _opaque(spec, f"the provisioner {provisioner['provisioner_name']}")
    server = find_server(os.environ)
    assumed = [] if server else ["no Jupyter server is known, so it is taken to start with the variables here"]
    base = server.env if server else dict(os.environ)
    env = {**base, **{name: Template(value).safe_substitute(base) for name, value in spec.env.items()}}
    env |= spec.assignments

    program, *arguments = spec.command or ("",)
    if not is_python(program):
        language = str(spec.document.get("language") or "python")
        if language.lower() != "python":
            raise IpygpuError(f"The kernel {spec.name!r} is for {language}, not Python.")
        raise _opaque(spec, os.path.basename(program))
    server_python = server.python if server and server.python else _likely_server(spec)
    if spec.command == spec.argv and program in ("python", "python3", f"python3.{sys.version_info.minor}"):
        program = server_python
        if not server:
            assumed.append(f"its bare `python` is the server's own, taken to be {program}")
    program = program.replace("{prefix}", _prefix_of(server_python)).replace("{resource_dir}", spec.folder)
    python = shutil.which(program, path=env.get("PATH"))
    if python is None:
        raise IpygpuError(f"The kernel {spec.name!r} can't start: its interpreter {program} does not exist.")

    launch = spec.launch
    return Subject(
        Target("kernel", os.getcwd(), is_kernel=True, kernel_name=spec.name, assumed=tuple(assumed)),
        os.path.abspath(python),
        env,
        flags=import_flags(arguments),
        server=server or Server(server_python, base),
        launch=launch.with_links_in(os.path.join(spec.folder, LINKS_FOLDER)) if launch and launch.activate else None,
    )


def _likely_server(spec: Spec) -> str:
    """A spec inside an environment is seen by that environment's server."""
    prefix, inside, _ = spec.folder.rpartition(os.path.join(os.sep, "share", "jupyter", "kernels"))
    is_environment = any(os.path.exists(os.path.join(prefix, mark)) for mark in ("pyvenv.cfg", "conda-meta"))
    python = python_in(prefix)
    return python if inside and is_environment and prefix != sys.prefix and os.path.exists(python) else sys.executable


def _opaque(spec: Spec, wrapper: str) -> IpygpuError:
    return IpygpuError(
        f"The kernel {spec.name!r} starts through {wrapper}, which ipygpu does not run. "
        "Start the kernel and run %gpucheck in it, or check it with --pid."
    )
