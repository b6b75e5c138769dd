"""Facts written by hand, for the machines and faults that can't be made here."""

from dataclasses import replace

from ipygpu.facts import Build, Facts, Host, Install, Interpreter, Lookup, Package, Target
from ipygpu.facts.tasks import Reason, Unanswered
from ipygpu.nvidia.probe import Device, DriverAnswer

GIB = 2**30
PREFIX = "/envs/ml"
SITE = f"{PREFIX}/lib/python3.12/site-packages"
GPU = Device("NVIDIA A100", "GPU-1", 80, 108, memory_total=40 * GIB, memory_used=0, compute_mode=0)
CPU = {"has_cuda": False, "cuda": None}
NOT_LOADED = DriverAnswer(False, load_error="libcuda.so.1: cannot open shared object file")


def package(name, version, installer="pip", requires=()):
    return Package(name, version, f"{SITE}/{name}-{version}.dist-info", installer, requires)


def install(name="tensorflow", version="2.21.0", *, installer="pip", build=None, **changes):
    fields = {"has_cuda": True, "cuda": (12, 5), "cudnn": (9, 3), "binaries": (60, 70, 80, 90), "ptx": (90,)}
    packages = (package(name, version, installer),)
    made = Build(name, version, f"{SITE}/{name}", **{"needs_avx": True, "packages": packages} | fields | (build or {}))
    lookups = (Lookup("libcudnn.so.9", path=f"{SITE}/nvidia/cudnn/lib/libcudnn.so.9"),) if made.has_cuda else None
    return Install(made, **{"lookups": lookups, "cudnn": (9, 10, 0)} | changes)


def library(name="fastops", *, installer="pip", mismatch=None, damage=None, unmet=(), **parts):
    """A lesser library that runs on PyTorch."""
    packages = (package(name, "1.0", installer),)
    build = Build(name, "1.0", f"{SITE}/{name}", has_cuda=True, packages=packages, runs_on="torch", parts=parts)
    return Install(build, lookups=(), mismatch=mismatch, damage=damage, unmet=unmet)


def facts(*installs, variables=None, host=None, cuda=None, nvml=None, gpus=(GPU,), **changes):
    """A healthy kernel, but for what is given. `host`, `cuda` and `nvml` are changes, or whole answers."""
    answer = DriverAnswer(True, "/usr/lib/libcuda.so.580.65.06", None, 0, "580.65.06", (13, 0), tuple(gpus))
    machine = Host(
        shell="bash",
        gpu_vendors=("NVIDIA",),
        module_version="580.65.06",
        device_files=("/dev/nvidia0", "/dev/nvidiactl"),
        profiling_admin_only=True,
        has_avx=True,
        cpus=16,
        usable_cpus=16,
        memory_available=32 * GIB,
        shm_size=16 * GIB,
    )
    base = Facts(
        Target("this", "/notebooks", is_kernel=True, pid=7),
        Interpreter(f"{PREFIX}/bin/python", PREFIX, "/usr", "3.12.1", (SITE,)),
        variables={"started": variables or {}},
        installs={made.build.name: made for made in installs or [install()]},
        driver_lookups=(Lookup("libcuda.so.1", path="/usr/lib/libcuda.so.1"),),
        host=replace(machine, **host or {}),
        cuda=cuda if isinstance(cuda, DriverAnswer) else replace(answer, **cuda or {}),
        nvml=nvml if isinstance(nvml, DriverAnswer) else replace(answer, **nvml or {}),
    )
    return replace(base, **changes)


def cuinit(status, path="/usr/lib/libcuda.so.580.65.06", **changes):
    return facts(cuda={"status": status, "devices": (), "path": path}, **changes)


def driverless(**host):
    """No driver answers. The PCI bus has an NVIDIA card unless `gpu_vendors` says otherwise."""
    host = {"module_version": None, "device_files": ()} | host
    return facts(cuda=NOT_LOADED, nvml=NOT_LOADED, driver_lookups=(Lookup("libcuda.so.1"),), host=host)


def pending(task):
    return (Unanswered(task, Reason.PENDING),)


def timed_out(task):
    return (Unanswered(task, Reason.TIMED_OUT, "no answer within 30 s"),)
