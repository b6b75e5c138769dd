"""`--save` and `--undo`: a new kernelspec that starts mended, and needs no ipygpu."""

from __future__ import annotations

import os
import re
import shutil
import sys
from contextlib import suppress
from string import Template
from typing import Any

from ipygpu.doctor.checking import Examiner
from ipygpu.doctor.gather import host, kernelspecs, subjects
from ipygpu.doctor.gather.kernelspecs import Spec
from ipygpu.doctor.gather.subjects import Subject
from ipygpu.doctor.launcher import LINKS_FOLDER, SCRIPT, Launch
from ipygpu.doctor.repair import running, starting, store
from ipygpu.doctor.repair.result import Repair
from ipygpu.doctor.report import Report
from ipygpu.doctor.rules import advice
from ipygpu.errors import IpygpuError
from ipygpu.nvidia.catalog import title_of
from ipygpu.system.files import list_folder
from ipygpu.system.pythons import is_python

_NAME = re.compile(r"[a-z0-9_][a-z0-9._-]*")
_GENERIC_FOLDERS = {"", ".venv", "venv", "env", ".env", "default", "envs", ".pixi"}
_DEFAULT_ARGUMENTS = ("-m", "ipykernel_launcher", "-f", "{connection_file}")


def save(subject: Subject, examiner: Examiner, *, name: str | None, dry_run: bool) -> Repair:
    if name is not None and not _NAME.fullmatch(name.lower()):
        raise IpygpuError(f"{name!r} is not a kernel name. Use letters, digits, '.', '_' and '-'.")
    if {"colab", "kaggle"} & set(host.describe(subject.env, None).platforms):
        return _first_cell(subject, examiner)

    source = _source(subject)
    first = (source and source.launch) or Launch(subject.python)
    own_env = {key: Template(value).safe_substitute() for key, value in source.env.items()} if source else {}
    launch, facts = starting.plan(subject, first, own_env, examiner)
    report = Report(facts)
    if source and launch == first and name is None:
        lead = "A saved kernel would not mend this." if report.verdict != "ok" else "There is nothing to save."
        return Repair("unchanged", f"{lead} {report.summary}", report=report)
    if "ipykernel" not in facts.interpreter.modules:
        command = advice.install(facts, ["ipykernel"])
        raise IpygpuError(f"Nothing was saved: {launch.python} has no ipykernel. Install it first: {command}")

    default_name, display_name = _names(source, facts.interpreter.prefix)
    name = (name or default_name).lower()
    origin = (
        source.record.get("origin", {})
        if source and source.record
        else {"kernel": source and source.name, "python": subject.python}
    )
    folder = os.path.join(store.kernels_folder(), name)
    contents = _contents(source, launch, folder, display_name, origin)
    existing = _claim(name, origin, launch)
    changes = [f"Write the kernel {name!r} to {folder}", *_describe(launch)]
    if existing and existing.record["digest"] == contents.digest:
        summary = f"The kernel “{display_name}” is already saved, and is up to date."
        return Repair("unchanged", summary, report=report, kernel=name)
    if dry_run:
        summary = "Nothing was written. This is the kernel that would be saved."
        return Repair("planned", summary, changes=changes, report=report, kernel=name)
    store.write(name, contents)
    outcome = "It still has the faults below." if report.verdict == "error" else f"In it: {report.summary}"
    note = f"Choose “{display_name}” under Kernel > Change Kernel. Reload the page if it is not listed yet."
    summary = f"Saved the kernel “{display_name}”. {outcome}"
    return Repair("saved", summary, changes=changes, notes=[note], report=report, kernel=name)


def _first_cell(subject: Subject, examiner: Examiner) -> Repair:
    plan, _, expected = running.make_plan(starting.restarted(subject), examiner)
    report = Report(expected)
    if not plan.describe(()):
        return Repair("unchanged", f"There is nothing that a first cell could mend. {report.summary}", report=report)
    summary = "Kernelspecs don't last here, so keep the repair in the notebook instead."
    return Repair("planned", summary, notes=plan.notes, report=report, cell=plan.as_cell())


def _source(subject: Subject) -> Spec | None:
    """The spec that the subject starts from, where it can be copied."""
    name = (subject.target.kernel_name or "").lower()
    if name not in kernelspecs.registered():  # VS Code and nb_conda_kernels make theirs up
        return None
    spec = kernelspecs.find(name)
    if not (spec.command and is_python(spec.command[0])):
        raise IpygpuError(
            f"Nothing was saved: the kernel {name!r} starts through {os.path.basename(spec.argv[0])}, "
            "which ipygpu can't change safely. Run %gpufix in the notebook's first cell instead."
        )
    return spec


def _names(source: Spec | None, prefix: str) -> tuple[str, str]:
    if source and source.record:
        return source.name, source.document["display_name"]
    if source and source.name != "python3":
        return f"{source.name}-gpu", f"{source.document.get('display_name') or source.name} (GPU)"
    folder = next((part for part in reversed(prefix.split(os.sep)) if part not in _GENERIC_FOLDERS), "python")
    return f"{re.sub(r'[^a-z0-9._]+', '-', folder.lower()).strip('-.') or 'python'}-gpu", f"{folder} (GPU)"


def _claim(name: str, origin: dict[str, Any], launch: Launch) -> Spec | None:
    """Our own earlier save of the same kernel, which may be replaced. Any other holder of the name is an error."""
    ours = next((spec for spec in store.saved() if spec.name == name), None)
    if ours and ours.launch and (ours.record.get("origin") == origin or ours.launch == launch):
        store.refuse_if_edited(ours)
        return ours
    if name in kernelspecs.registered() or os.path.lexists(os.path.join(store.kernels_folder(), name)):
        raise IpygpuError(f"Nothing was saved: the name {name!r} is taken by another kernel. Choose one with --name.")
    return None


def _contents(
    source: Spec | None, launch: Launch, folder: str, display_name: str, origin: dict[str, Any]
) -> store.Contents:
    plain: dict[str, Any] = {"language": "python", "metadata": {"debugger": True}}
    document = dict(source.document) if source else plain
    arguments = (
        [it.replace("{resource_dir}", source.folder) for it in source.command[1:]] if source else _DEFAULT_ARGUMENTS
    )
    env = source.env | {key: _literal(value) for key, value in source.assignments} if source else {}
    files = _logos(source.folder) if source else {}
    argv = [launch.python, *arguments]
    whole = launch.with_links_in(os.path.join(folder, LINKS_FOLDER))
    if launch.activate:
        argv = [shutil.which("bash") or "bash", os.path.join("{resource_dir}", SCRIPT), *argv]
        files[SCRIPT] = os.fsencode(whole.script())
    else:
        env |= {key: _literal(value) for key, value in whole.assign.items()}
        for key, folders in whole.prepend.items():
            # Jupyter fills in ${NAME} at each start, so a job's own path is kept and not frozen.
            rest = env.get(key, f"${{{key}}}").split(os.pathsep)
            env[key] = os.pathsep.join(filter(None, dict.fromkeys([*map(_literal, folders), *rest])))
    metadata = document.get("metadata", {}) | {
        "ipygpu": launch.to_record() | {"name": os.path.basename(folder), "origin": origin}
    }
    document |= {"argv": argv, "display_name": display_name, "env": env, "metadata": metadata}
    return store.Contents(document, files, {os.path.basename(path): path for path in launch.links})


def _literal(text: str) -> str:
    return text.replace("$", "$$")


def _logos(folder: str) -> dict[str, bytes]:
    logos = {}
    for name in list_folder(folder):
        if name.startswith("logo-"):
            with suppress(OSError), open(os.path.join(folder, name), "rb") as file:
                logos[name] = file.read()
    return logos


def _describe(launch: Launch) -> list[str]:
    return [
        f"Start {launch.python}",
        *([f"Activate the conda environment {launch.activate}"] if launch.activate else []),
        *(f"Set {name}={value}" for name, value in launch.assign.items()),
        *(f"Put {folder} first on {name}" for name, folders in launch.prepend.items() for folder in folders),
        *(f"Link to {title_of(path)} alone, and not its neighbours: {path}" for path in launch.links),
    ]


def undo(*, name: str | None, python: str | os.PathLike[str] | None, kernel: str | None, dry_run: bool) -> Repair:
    """Goes by what was recorded, so it works after the original kernel or environment is gone."""
    if python is not None and kernel is not None:
        raise IpygpuError("Choose one target: a Python or a kernel.")
    if python is not None:
        try:
            python = subjects.from_python(os.fspath(python)).python
        except IpygpuError:
            python = os.path.abspath(os.path.expanduser(python))
    elif kernel is None:
        python, kernel = sys.executable, subjects.this_process().target.kernel_name

    def matches(spec: Spec) -> bool:
        origin = spec.record["origin"]
        if name is not None:
            return spec.name == name.lower()
        is_for_kernel = kernel is None or kernel.lower() in (spec.name, origin.get("kernel"))
        return is_for_kernel and python in (None, origin.get("python"), spec.record.get("python"))

    specs = list(filter(matches, store.saved()))
    if len(specs) > 1:
        raise IpygpuError(f"Several saved kernels match. Choose one with --name: {', '.join(it.name for it in specs)}.")
    if not specs:
        others = [f"Saved for other targets, and removed with --undo --name: {spec.name}" for spec in store.saved()]
        return Repair("unchanged", "ipygpu has saved no such kernel, so there is nothing to undo.", notes=others)
    store.refuse_if_edited(spec := specs[0])
    changes = [f"Remove the kernel {spec.name!r} from {spec.folder}"]
    if dry_run:
        return Repair("planned", "Nothing was removed. This is what --undo would do.", changes=changes)
    store.remove(spec)
    return Repair("removed", "Removed what --save wrote.", changes=changes, kernel=spec.name)
