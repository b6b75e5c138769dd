"""The check for CUPTI that comes before a capture, in a real kernel."""

import shutil

FIND_FAULT = "getattr(cupti.find_fault('tensorflow'), 'title', None)"


def test_cupti_is_looked_for_until_it_is_found(lab, env):
    [library] = env.files("libcupti.so*")
    kept = shutil.copy(library, lab.root / "kept")
    library.unlink()
    kernel = lab.kernel_in(env.with_ipygpu())
    kernel.run("from ipygpu.profiling.record import cupti")
    assert "cupti" in kernel.value(FIND_FAULT).lower()

    shutil.copy(kept, library)
    assert kernel.value(FIND_FAULT) is None
    library.unlink()
    assert kernel.value(FIND_FAULT) is None


def test_the_profiler_is_held_back_only_the_first_time(lab, env):
    env.remove("libcupti.so*")
    kernel = lab.kernel_in(env.with_ipygpu())
    kernel.run("from ipygpu.profiling.record import cupti")
    ask = "print(cupti.may_start_without('tensorflow', cupti.find_fault('tensorflow')))"
    first, second = kernel.run(ask), kernel.run(ask)
    assert (first.stream("stdout"), second.stream("stdout")) == ("False\n", "True\n")
    assert "The cell runs now" in first.text
    assert "won't load" in second.text
