"""The memory advice, followed with CPU builds of the frameworks. JAX's GPU figures and old messages are staged."""

import pytest

from ipygpu.gpumem.report.advice import list_findings
from tests.gpumem.checks import MIB
from tests.gpumem.test_causes import SMALL_CARD, XLA, diagnose, jax_at, state
from tests.support.lab import codes

pytestmark = pytest.mark.frameworks
JAX_OPTIONS = "__import__('jaxlib.xla_client').xla_client.generate_pjrt_gpu_plugin_options()"


@pytest.mark.follows("hidden-holders")
def test_free_releases_what_the_report_and_the_note_name(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run("""
import torch, weakref
def make():
    global ref
    ref = weakref.ref(tensor := torch.ones(2**22))
    return tensor
""")
    kernel.run("make()")
    (finding,) = kernel.json("%gpumem --budget 30")["findings"]
    assert (finding["code"], kernel.value("ref() is None")) == ("hidden-holders", False)
    kernel.run(finding["fix"]["commands"][0])
    assert (kernel.value("ref() is None"), kernel.json("%gpumem --budget 30")["findings"]) == (True, [])

    kernel.run("make()")
    error = f"DefaultCPUAllocator: can't allocate memory: you tried to allocate {MIB} bytes."
    note = kernel.run(f"raise RuntimeError({error!r})", ok=False).text
    assert "[hidden-holders]" in note
    kernel.run(note[note.rindex("%gpumem") :])
    assert kernel.value("ref() is None") is True


@pytest.mark.follows("preallocation-ahead")
@pytest.mark.parametrize("framework", ["tensorflow", "jax"])
def test_the_setting_is_made_before_the_framework_starts(lab, cpu_env, framework):
    kernel = lab.kernel_in(cpu_env)
    kernel.run(f"import {framework}")
    report = kernel.json("%gpumem")
    assert codes(report) == ["preallocation-ahead"]
    kernel.run(report["findings"][0]["fix"]["commands"][0])
    assert kernel.json("%gpumem")["findings"] == []
    if framework == "jax":
        assert kernel.value(JAX_OPTIONS)["preallocate"] is False


@pytest.mark.follows("preallocation", "allocator-limit", "fragmentation")
def test_jax_gives_each_setting_to_its_gpu_allocator(lab, cpu_env):
    cases = {
        "preallocation": ("CUDA error: out of memory", jax_at(1), "preallocate", False),
        "allocator-limit": (XLA, jax_at(11), "memory_fraction", 0.95),
        "fragmentation": (XLA, jax_at(6), "allocator", "cuda_async"),
    }
    kernel = lab.kernel_in(cpu_env)
    for code, (error, memory, option, value) in cases.items():
        finding = diagnose(error, memory)
        assert finding.code == code
        assert kernel.value(JAX_OPTIONS).get(option) != value
        kernel.run(finding.fix.commands[0])
        assert kernel.value(JAX_OPTIONS)[option] == value
    kernel.restart()
    (reported,) = list_findings(jax_at(1))
    kernel.run(reported.fix.commands[0])
    assert (reported.code, kernel.value(JAX_OPTIONS)["preallocate"]) == ("preallocation", False)


@pytest.mark.follows("fragmentation")
def test_pytorch_gives_the_setting_to_its_allocator(lab, cpu_env):
    kernel = lab.kernel_in(cpu_env)
    kernel.run(diagnose(SMALL_CARD, state()).fix.commands[0])
    assert kernel.value("__import__('torch')._C._accelerator_getAllocatorSettings()") == "max_split_size_mb:128"
