"""What to do about the driver. That depends on where it is: in this Linux, in a container's host, or in Windows."""

from __future__ import annotations

from ipygpu.display.words import listing
from ipygpu.doctor.rules.platforms import DOCKER_DESKTOP_NEEDS_WSL, has_linux_driver, in_container, on_windows_pc
from ipygpu.facts import Facts
from ipygpu.findings import Fix

NEEDS_ROOT = "This needs root: if you don't have it, send this report to your administrator."
_UPDATE_IN_WINDOWS = "Install the latest NVIDIA driver in Windows"
_WSL_NEEDS_WDDM = "That won't help a GPU that nvidia-smi in Windows shows in TCC mode, which WSL can't use."


def as_root(facts: Facts, text: str, commands: tuple[str, ...] = ()) -> Fix:
    """A step for a Linux driver. In a container its commands are only mentioned, since they would not work there."""
    if facts.on("colab", "kaggle", "binder"):
        return Fix("Only the service can change this machine's driver. End the session and start a new one.")
    if not in_container(facts):
        return Fix(f"{text} {NEEDS_ROOT}", commands)
    if commands:
        text += f" On the host, run {listing(f'`{command}`' for command in commands)}."
    return Fix(f"This can only be done on the host, and not in this container. {text} {NEEDS_ROOT}")


def repair(facts: Facts, text: str, commands: tuple[str, ...] = (), *, remark: str = "") -> Fix:
    """`text` and `commands` are for a Linux driver. Any other can only be restarted or replaced, with `remark`."""
    if has_linux_driver(facts):
        return as_root(facts, text, commands)
    if not on_windows_pc(facts):
        return Fix(DOCKER_DESKTOP_NEEDS_WSL)
    remark = f" {remark}" if remark else ""
    if facts.host.system == "Windows":
        return Fix(f"Restart Windows. If that does not help, install the latest NVIDIA driver from nvidia.com.{remark}")
    if in_container(facts):
        return Fix(
            f"{_UPDATE_IN_WINDOWS}, and never in this container. Run `wsl.exe --update` in Windows too, restart the "
            f"PC, and start the container again with `{'--nv' if facts.on('apptainer') else '--gpus all'}`.{remark}"
        )
    return Fix(
        f"{_UPDATE_IN_WINDOWS}, and never inside WSL.{remark} Then save your work, because the second command stops "
        "everything in WSL, and run these in PowerShell:",
        ("wsl.exe --update", "wsl.exe --shutdown"),
    )


def update(facts: Facts) -> str:
    """A phrase that says where a new driver goes."""
    if facts.on("wsl"):
        return f"update the driver in Windows (never inside {'the container' if in_container(facts) else 'WSL'})"
    return "update the driver on the host (not in this container)" if in_container(facts) else "update the driver"


def read_the_log(facts: Facts) -> Fix:
    text = "Look for the reason in the Linux kernel's log, then reboot."
    return repair(facts, text, ("sudo dmesg | grep -i nvrm",))


def find_the_owner(facts: Facts) -> Fix:
    text = "In exclusive mode, only one process can use it. Wait for that one, or end it if it is a job of yours."
    if facts.on("wsl") or in_container(facts):  # nvidia-smi does not list the processes outside
        return Fix(
            f"{text} `nvidia-smi` lists it, if you run that {'in Windows' if facts.on('wsl') else 'on the host'}."
        )
    return Fix(f"{text} To see which it is:", ("nvidia-smi",))


def get_access(facts: Facts) -> Fix:
    if facts.host.system == "Windows":
        return Fix("Ask your administrator whether a policy or a security program keeps your account from the GPU.")
    if has_linux_driver(facts) and not in_container(facts):
        text = "Join the group that owns the device files, often `video`, and log in again."
        return as_root(facts, text, ("ls -l /dev/nvidia*",))
    text = (
        "Start the container in the group that owns the GPU's device files (--group-add). "
        "Under SELinux, it may need --security-opt=label=disable."
    )
    return repair(facts, text, remark=_WSL_NEEDS_WDDM)


def install_library(facts: Facts, capability: str, text: str) -> Fix:
    """A container gets the driver's libraries from its host, and only those of the capabilities that it asks for."""
    if in_container(facts) and not facts.on("apptainer", "colab", "kaggle", "binder"):
        return Fix(
            f"Start the container with `{capability}` in NVIDIA_DRIVER_CAPABILITIES, and install no driver in it. "
            f"If it has that already, {update(facts)}."
        )
    return repair(facts, text)


def allow_profiling(facts: Facts) -> Fix:
    if not has_linux_driver(facts):
        text = (
            "In Windows, open the NVIDIA Control Panel as an administrator. Choose Desktop > Enable Developer Settings,"
            " then Developer > Manage GPU Performance Counters, and allow access to all users."
        )
        return Fix(text if on_windows_pc(facts) else DOCKER_DESKTOP_NEEDS_WSL)
    return as_root(
        facts,
        "Change the driver's setting, rebuild the initramfs if your distribution has the driver in it, and reboot.",
        (
            "echo 'options nvidia NVreg_RestrictProfilingToAdminUsers=0' "
            "| sudo tee /etc/modprobe.d/nvidia-profiling.conf",
        ),
    )


def start_faster(facts: Facts) -> Fix:
    if not has_linux_driver(facts):  # only Linux has persistence mode
        return Fix(f"The driver may be waking the GPU or compiling code for it. If it stays slow, {update(facts)}.")
    text = "Turn on persistence mode, so that the driver does not start afresh for each process."
    return as_root(facts, text, ("sudo nvidia-smi -pm 1",))
