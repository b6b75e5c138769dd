"""What this machine's driver and GPUs ask of a build."""

from __future__ import annotations

from enum import Enum, auto

from ipygpu.display.words import dotted
from ipygpu.facts import Build, Facts, Version
from ipygpu.frameworks.base.gpus import capabilities_of
from ipygpu.nvidia.libraries import major_of, stem_of
from ipygpu.nvidia.versions import newest_cudnn


class Fit(Enum):
    """How a GPU suits a build's compiled code."""

    FINE = auto()
    TOO_OLD = auto()
    TOO_NEW = auto()
    NEEDS_COMPILING = auto()


def fit(build: Build, capability: int | None) -> Fit:
    """Machine code runs on later GPUs of its own major version. PTX is compiled for any later GPU."""
    if capability is None or not (build.binaries or build.ptx):
        return Fit.FINE
    if capability < min(build.binaries + build.ptx):
        return Fit.TOO_OLD
    if build.compiles_at_run_time or has_code_for(build.binaries, capability):
        return Fit.FINE
    return Fit.NEEDS_COMPILING if any(code <= capability for code in build.ptx) else Fit.TOO_NEW


def has_code_for(binaries: tuple[int, ...], capability: int) -> bool:
    return any(code <= capability and code // 10 == capability // 10 for code in binaries)


def driver_cuda(facts: Facts) -> Version | None:
    """A compatibility libcuda can offer more than the driver that NVML reports."""
    return next((answer.cuda for answer in (facts.cuda, facts.nvml) if answer and answer.cuda), None)


def driver_runs(facts: Facts, cuda_major: int) -> bool:
    """True too where there is no driver to ask, as on a cluster's login node."""
    offered = driver_cuda(facts)
    return offered is None or cuda_major <= offered[0]


def capabilities(facts: Facts) -> list[int]:
    """The compute capabilities of the GPUs, oldest first."""
    return capabilities_of(facts.gpus or facts.cards)


def own_cuda_majors(facts: Facts) -> set[int | None]:
    """The major versions of the CUDA runtimes that were installed into the target's environment."""
    return {major_of(copy.path) for copy in facts.copies if copy.own and stem_of(copy.path) == "cudart"}


def suits(facts: Facts, build: Build) -> bool:
    """Whether it is a CUDA build that runs on the driver and on every GPU."""
    fits = {fit(build, gpu.capability) for gpu in facts.gpus}
    is_for_driver = not build.cuda or driver_runs(facts, build.cuda[0])
    return build.has_cuda is not False and is_for_driver and not fits & {Fit.TOO_OLD, Fit.TOO_NEW}


def may_leave_gpus_out(facts: Facts, build: Build | None) -> bool:
    """Whether a build for only the newest GPU would be a gain, where no build suits them all."""
    return not (build and build.cuda and driver_runs(facts, build.cuda[0]))


def cudnn_limit(facts: Facts, needed: Version) -> Version | None:
    """The first cuDNN after `needed` that has dropped one of the GPUs."""
    lasts = filter(None, map(newest_cudnn, capabilities(facts)))
    return min(((last[0], last[1] + 1) for last in lasts if last[:2] >= needed[:2]), default=None)


def cudnn_range(facts: Facts, oldest: Version) -> str:
    """The specifier for the releases from `oldest` that are of its major version, and that support every GPU."""
    below = min(filter(None, (cudnn_limit(facts, oldest), (oldest[0] + 1,))))
    return f">={dotted(oldest)},<{dotted(below)}"


def cudnn_cap(facts: Facts, package: str, needed: Version) -> tuple[str, ...]:
    """A requirement that keeps the installer from a cuDNN that has dropped one of the GPUs, if there is a need."""
    limit = cudnn_limit(facts, needed)
    return (f"{package}<{dotted(limit)}",) if limit and not package.endswith("-cu13") else ()
