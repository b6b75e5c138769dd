"""`--save`: writes a new kernel that starts repaired, and needs no ipygpu."""

from __future__ import annotations

import os
from string import Template
from typing import Any

from ipygpu.doctor.gather import host, kernelspecs
from ipygpu.doctor.gather.kernelspecs import Spec
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.launcher import Launch
from ipygpu.doctor.repair import contents, launch_plan, live_plan, naming, store
from ipygpu.doctor.repair.checks import Checks
from ipygpu.doctor.repair.result import Repair, nothing_repaired
from ipygpu.doctor.report import Report
from ipygpu.errors import IpygpuError
from ipygpu.frameworks.base.install import pip_install
from ipygpu.nvidia.libraries import title_of

_AS_RESTARTED = "This describes the kernel as it would be after a restart."


def save(subject: Subject, checks: Checks, *, name: str | None, dry_run: bool) -> Repair:
    if name is not None:
        naming.validate(name)
    if {"colab", "kaggle"} & set(host.describe(subject.env, None).platforms):
        return _first_cell(subject, checks)

    source = _source(subject)
    original = (source and source.launch) or Launch(subject.python)
    spec_env = {key: Template(value).safe_substitute() for key, value in source.env.items()} if source else {}
    launch, facts = launch_plan.make_plan(subject, original, spec_env, checks)
    report = Report(facts)
    if source and launch == original and name is None:
        return _unchanged(subject, report, "no kernel was saved")
    if "ipykernel" not in facts.interpreter.modules:
        command = pip_install(facts, ["ipykernel"])
        raise IpygpuError(f"Nothing was saved: {launch.python} has no ipykernel. Install it first: {command}")

    prefix = facts.interpreter.prefix
    name = (name or naming.default_name(source, prefix)).lower()
    origin = _origin(subject, source)
    replaced = _earlier_save(name, origin, launch)
    display_name = naming.display_name(name, source, prefix, replaced)
    folder = os.path.join(store.kernels_folder(), name)
    kernel = contents.build(source, launch, folder, display_name, origin)
    if replaced and replaced.record["digest"] == kernel.digest:
        summary = f"The kernel “{display_name}” is already saved, and is up to date."
        return Repair("unchanged", summary, report=report, kernel=name)

    changes = [f"Write the kernel {name!r} to {folder}", *_describe(launch)]
    if dry_run:
        summary = "Nothing was written. This is the kernel that would be saved."
        return Repair("planned", summary, changes=changes, report=report, kernel=name)
    store.write(name, kernel)
    notes = [f"Choose “{display_name}” under Kernel > Change Kernel. Reload the page if it is not listed yet."]
    if launch == original:
        notes.append(f"{nothing_repaired(report)}, so the new kernel starts just as the original does.")
    outcome = "It still has the faults below." if report.verdict == "error" else f"In that kernel: {report.summary}"
    summary = f"Saved the kernel “{display_name}”. {outcome}"
    return Repair("saved", summary, changes=changes, notes=notes, report=report, kernel=name)


def _first_cell(subject: Subject, checks: Checks) -> Repair:
    restarted = launch_plan.restarted(subject)
    plan, expected = live_plan.make_plan(restarted, checks.simulated(restarted), checks)
    report = Report(expected)
    if not plan.describe(()):
        return _unchanged(subject, report, "there is nothing to put in a first cell")
    summary = "A saved kernel would not last on this platform, so keep the repair in the notebook instead."
    return Repair("planned", summary, notes=plan.notes, report=report, cell=plan.as_cell())


def _unchanged(subject: Subject, report: Report, consequence: str) -> Repair:
    summary = f"{nothing_repaired(report)}, so {consequence}. {report.summary}"
    notes = [_AS_RESTARTED] if launch_plan.is_running_kernel(subject) else []
    return Repair("unchanged", summary, notes=notes, report=report)


def _source(subject: Subject) -> Spec | None:
    """The kernelspec that the subject starts from, if there is one to copy."""
    name = (subject.target.kernel_name or "").lower()
    if name not in kernelspecs.registered():  # VS Code and nb_conda_kernels make theirs up
        return None
    spec = kernelspecs.find(name)
    if spec.wrapper:
        raise IpygpuError(
            f"Nothing was saved: the kernel {name!r} starts through {spec.wrapper}, "
            "which ipygpu can't change safely. Run %gpufix in the notebook's first cell instead."
        )
    return spec


def _origin(subject: Subject, source: Spec | None) -> dict[str, Any]:
    """What `--undo` will know the kernel by. A copy of a saved kernel has the same origin."""
    if source and source.record:
        origin: dict[str, Any] = source.record.get("origin", {})
        return origin
    return {"kernel": source.name if source else None, "python": subject.python}


def _earlier_save(name: str, origin: dict[str, Any], launch: Launch) -> Spec | None:
    """Our own earlier save of the same kernel, which may be replaced. Raises if any other kernel has the name."""
    ours = next((spec for spec in store.saved() if spec.name == name), None)
    if ours and ours.launch and (ours.record.get("origin") == origin or ours.launch == launch):
        store.refuse_if_edited(ours)
        return ours
    if name in kernelspecs.registered() or os.path.lexists(os.path.join(store.kernels_folder(), name)):
        raise IpygpuError(f"Nothing was saved: the name {name!r} is taken by another kernel. Choose one with --name.")
    return None


def _describe(launch: Launch) -> list[str]:
    changes = [f"Start {launch.python}"]
    if launch.activate:
        changes.append(f"Activate the conda environment {launch.activate}")
    changes += [f"Set {name}={value}" for name, value in launch.assign.items()]
    for name, folders in launch.prepend.items():
        changes += [f"Put {folder} first on {name}" for folder in folders]
    changes += [f"Link to {title_of(path)}, and to nothing else in its folder: {path}" for path in launch.links]
    return changes
