"""Faults that only JAX has."""

from __future__ import annotations

from collections.abc import Iterator

from ipygpu import frameworks
from ipygpu.facts import Facts
from ipygpu.findings import Evidence, Finding, Fix
from ipygpu.frameworks.base import fixes
from ipygpu.frameworks.base.install import pip_install
from ipygpu.nvidia.libraries import version_of


def plugin_mismatch(facts: Facts) -> Iterator[Finding]:
    install = facts.installs.get("jax")
    if install is None or len(set(map(version_of, install.build.companions.values()))) < 2:
        return
    requirement = frameworks.checkers()["jax"].cuda_requirement(install.build, None)
    yield Finding(
        "jax-plugin-mismatch",
        "error",
        "JAX's CUDA plugin and jaxlib are of different releases, so JAX won't use the plugin's operations.",
        tuple(Evidence(name, version) for name, version in install.build.companions.items()),
        Fix(f"Install them together{fixes.then_restart(facts)}:", (pip_install(facts, [requirement]),)),
        "jax",
    )
