"""Keeps the install commands of one report from undoing each other."""

from __future__ import annotations

from dataclasses import replace

from ipygpu import frameworks
from ipygpu.findings import Finding, Fix
from ipygpu.frameworks.base.installers import BuildCommand, LibraryCommand


def one_change_at_a_time(findings: list[Finding]) -> list[Finding]:
    """Each command was worked out for the environment as it is now, so some can't follow another.

    The first framework that needs a change to the CUDA libraries keeps its commands, and the others wait. If its
    build is replaced, the commands for the old build's libraries wait too.
    """
    changing = [finding for finding in findings if _has(finding, LibraryCommand)]
    if all(finding.severity == "info" and finding.framework not in frameworks.checkers() for finding in changing):
        return findings  # notes about lesser libraries are offers, of which a user takes one or none
    own = [finding for finding in changing if finding.framework == changing[0].framework]
    kept = [finding for finding in own if _has(finding, BuildCommand)][:1] or own
    waiting = [finding for finding in changing if finding not in kept]
    return [_after(finding, kept[0]) if finding in waiting else finding for finding in findings]


def _has(finding: Finding, kind: type[str]) -> bool:
    return any(isinstance(command, kind) for command in finding.fix.commands)


def _after(finding: Finding, first: Finding) -> Finding:
    whose = f"{frameworks.title(first.framework)}'s" if first.framework else "the"
    text = f"First follow {whose} fix for [{first.code}], which changes the CUDA libraries here. Then check again."
    if finding.framework in frameworks.checkers() and finding.framework != first.framework:
        text += f" To mend only {frameworks.title(str(finding.framework))}, check with --framework {finding.framework}."
    return replace(finding, fix=Fix(text))
