"""What a missing GPU means on each platform, and what to do about it there."""

from __future__ import annotations

from ipygpu.display.words import listing
from ipygpu.facts import Facts
from ipygpu.findings import Evidence, Finding, Fix

# The first that fits is used, so a service comes before what it is built on.
_GETTING_A_GPU = {
    "kaggle": "Choose a GPU under Settings > Accelerator.",
    "colab": "Choose a GPU under Runtime > Change runtime type.",
    "binder": "Binder has no GPUs. Run the notebook on a machine that has one.",
    "slurm-job": "Start the job again on a GPU partition, with --gres=gpu:1.",
    "slurm": "This may be a login node. Check again inside a job that has a GPU (srun --gres=gpu:1).",
    "jupyterhub": "Stop your server in the hub's control panel and start one with a GPU, if the hub offers that.",
    "wsl": "If this PC has an NVIDIA card, install its driver in Windows (never inside WSL) and use WSL 2.",
    "kubernetes": "Run the pod on a GPU node, with nvidia.com/gpu: 1 under resources.limits.",
}
_NVML_UNKNOWN_ERROR = 999


def in_container(facts: Facts) -> bool:
    return facts.on("docker", "kubernetes", "apptainer")


def no_gpu(facts: Facts, answers: tuple[Evidence, ...]) -> Finding:
    host = facts.host
    title, text = (
        "This machine has no NVIDIA GPU.",
        "Use a machine that has one. On the CPU, everything still runs.",
    )
    if host.system == "Darwin":
        title = "Macs have no NVIDIA GPU, and CUDA does not run on macOS."
        text = "For Apple's GPU use PyTorch's `mps` device or tensorflow-metal. ipygpu checks neither."
    elif host.system == "Windows":
        title = "No NVIDIA driver answers on this machine."
        text = "If Device Manager shows an NVIDIA card, install its driver. Otherwise use a machine that has one."
    elif "AMD" in host.gpu_vendors:
        text = "CUDA does not run on AMD's GPUs. They need ROCm builds, which ipygpu does not check."
    if facts.on("colab", "kaggle"):
        title = "This runtime has no GPU."
    text = next((text for platform, text in _GETTING_A_GPU.items() if facts.on(platform)), text)
    cards = f"only {listing(host.gpu_vendors)} graphics" if host.gpu_vendors else "no NVIDIA device"
    evidence = (Evidence("PCI bus", cards), *answers[:1]) if host.system == "Linux" else answers[:1]
    return Finding("no-gpu", "warning", title, evidence, Fix(text))


def hides_gpu(facts: Facts) -> tuple[str, str, Fix] | None:
    """The code, title and fix where the hardware is there and the platform keeps it from us."""
    if in_container(facts) and facts.nvml and facts.nvml.status == _NVML_UNKNOWN_ERROR:
        text = (
            "Restart the container. A reload of systemd on the host takes devices away, unless they are passed by CDI."
        )
        return "container-lost-gpu", "This container has lost its access to the GPU.", Fix(text)
    if in_container(facts):
        if facts.on("jupyterhub", "kubernetes"):
            fix = Fix(_GETTING_A_GPU["jupyterhub" if facts.on("jupyterhub") else "kubernetes"])
        elif facts.on("apptainer"):
            fix = Fix("Start the container with --nv.")
        else:
            fix = Fix("Start it with `--gpus all`. The host needs the NVIDIA Container Toolkit.")
        return (
            "container-without-gpu",
            "The host has an NVIDIA GPU, but this container was not given it.",
            fix,
        )
    if facts.on("sandbox") or (facts.host.module_version and not facts.host.device_files):
        text = "Start Jupyter outside the sandbox (Flatpak, Snap, or a service with PrivateDevices)."
        return "gpu-sandboxed", "The driver's device files are hidden from this process.", Fix(text)
    return None
