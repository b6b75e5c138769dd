"""The tasks that gather facts, and the record of one that gave no answer."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum


class Task(str, Enum):
    SHELL = "shell"
    ACTIVATION = "activation"
    NVML = "nvml"
    CUDA = "cuda"
    DRIVER_LIBRARY = "driver-library"
    HOST = "host"
    OWNED_FILES = "owned-files"
    LIBRARIES = "libraries"
    COMPILER = "compiler"
    REQUIREMENTS = "requirements"
    GPU_PACKAGES = "gpu-packages"
    NEARBY_COPIES = "nearby-copies"
    OTHER_KERNELS = "other-kernels"
    OTHER_COPIES = "other-copies"
    OTHER_VARIABLES = "other-variables"
    OTHER_TOOLKITS = "other-toolkits"
    TERMINAL_PYTHON = "terminal-python"
    NVML_ELSEWHERE = "nvml-elsewhere"
    CUDA_ELSEWHERE = "cuda-elsewhere"
    TRIAL = "trial"
    RULE = "rule"
    OTHER = "other"


class Reason(str, Enum):
    PENDING = "pending"
    TIMED_OUT = "timed-out"
    FAILED = "failed"


DRIVER_TASKS = (Task.NVML, Task.CUDA, Task.NVML_ELSEWHERE, Task.CUDA_ELSEWHERE)
_TOPICS = {
    Task.SHELL: "your terminal",
    Task.ACTIVATION: "conda activation",
    Task.NVML: "NVML",
    Task.CUDA: "CUDA",
    Task.DRIVER_LIBRARY: "the driver's library",
    Task.HOST: "the machine",
    Task.OWNED_FILES: "the packages' files",
    Task.LIBRARIES: "{}'s libraries",
    Task.COMPILER: "{}'s compiler",
    Task.REQUIREMENTS: "{}'s requirements",
    Task.GPU_PACKAGES: "the other GPU libraries",
    Task.NEARBY_COPIES: "nearby copies",
    Task.OTHER_KERNELS: "other kernels",
    Task.OTHER_COPIES: "other copies",
    Task.OTHER_VARIABLES: "other variables",
    Task.OTHER_TOOLKITS: "other toolkits",
    Task.TERMINAL_PYTHON: "the terminal's Python",
    Task.NVML_ELSEWHERE: "NVML elsewhere",
    Task.CUDA_ELSEWHERE: "CUDA elsewhere",
    Task.TRIAL: "{} to run in a child process",
    Task.RULE: "the rule {}",
    Task.OTHER: "{}",
}


@dataclass(frozen=True)
class Unanswered:
    task: Task
    reason: Reason
    detail: str = ""
    """What went wrong, in words."""
    about: str = ""
    """The framework's title or the rule's name, for a task that is run for each."""

    @property
    def topic(self) -> str:
        """What the task was to learn, in words."""
        return _TOPICS[self.task].format(self.about)

    @classmethod
    def from_topic(cls, topic: str, detail: str) -> Unanswered:
        """For a report that has only the words, as the first release's have."""
        task = next((task for task, words in _TOPICS.items() if words == topic), Task.OTHER)
        return cls(task, Reason.FAILED, detail, topic if task is Task.OTHER else "")
