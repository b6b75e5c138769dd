"""How pip, uv, conda and pixi spell each step. ipygpu only prints these commands."""

from __future__ import annotations

import ntpath
import posixpath
import re
from collections.abc import Sequence

from ipygpu.facts import Build, Facts, OwnedFile
from ipygpu.frameworks.base.fixes import shell_command


class LibraryCommand(str):
    """A command that changes the CUDA libraries in the environment."""


class BuildCommand(LibraryCommand):
    """A command that replaces a framework's build, and with it the libraries that the framework needs."""


def pip(facts: Facts, verb: str, *arguments: str, python: str | None = None) -> str:
    python = python or facts.interpreter.executable
    if facts.interpreter.manager == "uv":
        return shell_command(facts, "uv", "pip", verb, "--python", python, *arguments)
    return shell_command(facts, python, "-m", "pip", verb, *arguments)


def conda(facts: Facts, *arguments: str) -> str:
    prefix = facts.interpreter.prefix
    return shell_command(facts, "conda", "install", "--prefix", prefix, "-c", "conda-forge", *arguments)


def pixi(facts: Facts, verb: str, *arguments: str) -> str:
    workspace = re.sub(r"[\\/]\.pixi[\\/]envs[\\/].*", "", facts.interpreter.prefix)
    return shell_command(facts, "pixi", *verb.split(), "--manifest-path", workspace, *arguments)


def uninstall(facts: Facts, names: Sequence[str]) -> str:
    if facts.interpreter.manager == "pixi":
        return pixi(facts, "remove", "--pypi", *names)
    # pip asks first, and would take the next pasted command for the answer.
    return pip(facts, "uninstall", *(() if facts.interpreter.manager == "uv" else ("--yes",)), *names)


def reinstall_wheel(facts: Facts, name: str, version: str, *options: str) -> str:
    if facts.interpreter.manager == "pixi":
        environment = ntpath.basename(facts.interpreter.prefix)
        return LibraryCommand(pixi(facts, "reinstall", "--environment", environment, name))
    # With --no-deps nothing else can change, and naming a framework would download it again.
    return LibraryCommand(pip(facts, "install", "--force-reinstall", "--no-deps", *options, f"{name}=={version}"))


def compile_again(facts: Facts, name: str, build: Build | None, option: str) -> str:
    """From its source, and past any wheel that an earlier compilation left in the cache."""
    requirement = f"{name}=={build.version.partition('+')[0]}" if build and build.version else name
    options = ("--force-reinstall", "--no-deps", "--no-cache-dir", "--no-binary", name, option)
    return pip(facts, "install", *options, requirement)


def reinstall(facts: Facts, file: OwnedFile, *, is_damaged: bool = False) -> str:
    if file.installer == "conda" and facts.interpreter.manager != "pixi":
        return LibraryCommand(conda(facts, "--force-reinstall", "--no-deps", f"{file.package}=={file.version}"))
    # uv links each file to its cache, so whatever wrote into the file has damaged the cached copy too.
    is_cache_damaged = is_damaged and file.size_on_disk is not None and facts.interpreter.manager == "uv"
    return reinstall_wheel(facts, file.package, file.version, *(("--no-cache",) if is_cache_damaged else ()))


def in_sequence(facts: Facts, *commands: str) -> tuple[str, ...]:
    """One line that stops at the first failure. Windows PowerShell has no `&&`, so there they stay apart."""
    return commands if facts.host.system == "Windows" else (" && ".join(commands),)


def new_environment(facts: Facts, name: str, arguments: Sequence[str]) -> tuple[str, ...]:
    """The commands that make an environment in the working folder, install into it, and list it as a kernel."""
    paths = ntpath if facts.host.system == "Windows" else posixpath
    folder = paths.join(facts.target.cwd, f".venv-{name}")
    python = paths.join(folder, *(("Scripts", "python.exe") if paths is ntpath else ("bin", "python")))
    if facts.interpreter.manager == "uv":
        create = shell_command(facts, "uv", "venv", "--python", facts.interpreter.executable, folder)
    else:
        create = shell_command(facts, facts.interpreter.executable, "-m", "venv", folder)
    return (
        create,
        pip(facts, "install", *arguments, "ipykernel", python=python),
        shell_command(facts, python, "-m", "ipykernel", "install", "--user", "--name", f"{name}-cuda"),
    )
