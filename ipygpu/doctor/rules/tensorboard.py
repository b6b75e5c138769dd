"""Whether an installed TensorBoard can start and show a profile."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu.facts import Facts
from ipygpu.findings import Evidence, Finding, Fix, Severity
from ipygpu.frameworks.base.builds import build_title
from ipygpu.frameworks.base.install import pip_install
from ipygpu.frameworks.base.requirements import admits, requirements_of
from ipygpu.nvidia.libraries import version_of


def health(facts: Facts) -> Iterator[Finding]:
    board = facts.package("tensorboard")
    if board is None:
        return
    plugin = facts.package("xprof") or facts.package("tensorboard-plugin-profile")
    # Older TensorFlow brings TensorBoard unasked, so only the plugin shows that someone means to profile.
    severity: Severity = "warning" if plugin else "info"
    if version_of(board.version) < (2, 21) and "pkg_resources" not in facts.interpreter.modules:
        setuptools = facts.package("setuptools")
        installed = setuptools.version if setuptools else "not installed"
        yield Finding(
            "tensorboard-broken",
            severity,
            f"TensorBoard {board.version} can't start: it imports pkg_resources, which is not installed.",
            (Evidence("setuptools", f"{installed}; from version 82 it has no pkg_resources"),),
            Fix("Install a setuptools that has it:", (pip_install(facts, ["setuptools<82"]),)),
        )
    yield from _protobuf(facts, severity)
    if plugin is None:
        yield Finding(
            "tensorboard-no-profiler",
            "info",
            "TensorBoard has no profile plugin, so it can't show a profile.",
            (Evidence("installed", f"tensorboard {board.version}, without xprof"),),
            _get_profiler(facts),
        )
    # The server's packages are in view only when it shares the kernel's environment.
    if (
        facts.on("jupyterhub", "binder")
        and facts.package("jupyter-server")
        and not facts.package("jupyter-server-proxy")
    ):
        yield Finding(
            "tensorboard-no-proxy",
            "info",
            "Behind a hub, your browser can reach TensorBoard only through jupyter-server-proxy.",
            (Evidence("looked in", facts.interpreter.prefix),),
            Fix(
                "Install it where the server runs, and restart the server:",
                (pip_install(facts, ["jupyter-server-proxy"]),),
            ),
        )


def _get_profiler(facts: Facts) -> Fix:
    for build in (install.build for install in facts.installs.values()):
        bounds = [bound for package in build.packages[:1] for bound in requirements_of(facts, package)]
        if any(bound.name == "protobuf" and _is_only_before_3_20(str(bound)) for bound in bounds):
            return Fix(
                f"XProf needs protobuf 3.20 or later, which {build_title(build)} forbids. "
                "View profiles from another environment, with %gpuprofile PATH --tensorboard."
            )
    return Fix("To view profiles:", (pip_install(facts, ["xprof"]),))


def _is_only_before_3_20(requirement: str) -> bool:
    return admits(requirement, "3.19.6") and not admits(requirement, "3.20.3")


def _protobuf(facts: Facts, severity: Severity) -> Iterator[Finding]:
    from packaging.requirements import Requirement

    protobuf = facts.package("protobuf")
    needs = [
        (package, Requirement(line))
        for package in facts.packages
        for line in package.requires
        if line.startswith("protobuf")
    ]
    unmet = [
        Evidence("needs", f"protobuf{requirement.specifier}, for {package.name} {package.version}")
        for package, requirement in needs
        if protobuf
        and requirement.marker is None
        and not requirement.specifier.contains(protobuf.version, prereleases=True)
    ]
    is_told = any(one.name == "protobuf" and one.proof for found in facts.installs.values() for one in found.unmet)
    if protobuf and unmet and not is_told:
        # Naming them makes the resolver honour their bounds, and lets it move one that no protobuf would suit.
        names = [package.name for package, _ in needs if package.name.startswith(("tensorboard", "xprof"))]
        yield Finding(
            "protobuf-clash",
            severity,
            f"protobuf {protobuf.version} is outside the range that TensorBoard or TensorFlow accepts.",
            tuple(unmet),
            Fix(
                "Let the installer choose one that suits them all:",
                (pip_install(facts, ["protobuf", *dict.fromkeys(names)]),),
            ),
        )
