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


def test_only_the_first_warning_stops_the_cell(lab, env):
    env.remove("libcupti.so*")
    kernel = lab.kernel_in(env.with_ipygpu())
    warn = "from ipygpu.profiling.record import cupti\ncupti.warn('tensorflow', cupti.find_fault('tensorflow'))"
    assert "Nothing was captured" in kernel.run(warn, ok=False).reply["evalue"]
    assert "won't load" in kernel.run(warn).text
